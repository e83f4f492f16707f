"""One file per runtime. A runtime loads a variant and returns a callable; it never times or judges."""

import pkgutil
from typing import Any

from harness.runtimes.base import Runner, Target, Variant

__all__ = ["Runner", "Target", "Variant", "load_module"]


def load_module(model: str, weights: str | None = None, weights_key: str | None = None, seed: int = 0) -> Any:
    """The `nn.Module` that MODEL names, as the harness builds it. It seeds the random generators."""
    load = pkgutil.resolve_name("harness.sources.by_name:load_module")  # most workers need no PyTorch
    return load(model, weights=weights, weights_key=weights_key, seed=seed)
