"""The narrowest numbers that a file computes with."""

from typing import Literal

Precision = Literal["fp32", "bf16", "fp16", "int8", "int4", "lower"]  # the last is any other
