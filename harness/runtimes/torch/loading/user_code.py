"""Tells the model's own code from that of PyTorch, Python and the harness."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

HARNESS = f"{Path(__file__).parents[3]}{os.sep}"
TORCH = f"{Path(torch.__file__).parent}{os.sep}"
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def _is_installed(file: str) -> bool:
    folders = file.split(os.sep)  # noqa: PTH206 - Path is slow for thousands of modules
    return "site-packages" in folders or "dist-packages" in folders


def is_library(file: str) -> bool:
    return _is_installed(file) or file.startswith((STANDARD_LIBRARY, HARNESS))


def is_model_code(frame: FrameType) -> bool:
    """An installed package, such as transformers, can hold a model too."""
    file = frame.f_code.co_filename
    if file.startswith((TORCH, HARNESS, "<frozen", "<eval_with_key")):
        return False
    return _is_installed(file) or not file.startswith(STANDARD_LIBRARY)


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    """By the file's name alone, since this goes into files that are shipped."""
    lines = (f"{Path(f.f_code.co_filename).name}, line {n}" for f, n in frames if is_model_code(f))
    return next(lines, None)


def current_line() -> str | None:
    return _innermost(traceback.walk_stack(sys._getframe()))


def failing_line(error: BaseException) -> str | None:
    return _innermost(reversed(list(traceback.walk_tb(error.__traceback__))))
