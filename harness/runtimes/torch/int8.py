"""PyTorch's static INT8, saved as TorchScript."""

import torch

from harness.core import Unavailable
from harness.runtimes.base import Runner, Target
from harness.runtimes.torch import torchscript

ENGINE = "x86"


def use_engine() -> None:
    if ENGINE not in torch.backends.quantized.supported_engines:
        raise Unavailable(f"this PyTorch has no {ENGINE} quantized engine")
    torch.backends.quantized.engine = ENGINE


def load(target: Target, threads: int) -> Runner:
    use_engine()
    return torchscript.load(target, threads)
