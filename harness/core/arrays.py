"""The form in which samples and outputs travel between the parts of the harness."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:  # --help should not wait for NumPy
    Array = Any
Arrays = dict[str, Array]
Attempt = Callable[[Arrays], Arrays | str]  # runs a model, and gives its outputs or else its error
Precision = Literal["fp32", "bf16", "fp16", "int8", "int4", "lower"]  # the last is any other

MASK_VALUE = 1e4  # from here up, a value that comes through exactly is a mask, and not the output's scale
