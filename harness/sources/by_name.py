"""Builds a module in the caller's own process, for the report's loading code."""

from typing import Any

import torch

from harness.errors import InputError
from harness.options import parse_options
from harness.scratch import scratch_folder
from harness.sources.modules import load_network
from harness.sources.resolve import resolve


def load_module(model: str, **options: Any) -> torch.nn.Module:
    with scratch_folder() as scratch:
        if (source := resolve(model, parse_options("export", options), scratch).module) is None:
            raise InputError(f"{model} is not a PyTorch model")
        return load_network(source).module
