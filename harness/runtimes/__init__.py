"""One folder to a runtime. It loads variants, builds their files and shows how to load them."""

from pathlib import Path
from typing import Any

from harness.runtimes.base import Loading, Runner, Runtime, Target, Variant

__all__ = ["Loading", "Runner", "Runtime", "Target", "Variant", "load_module"]


def load_module(
    model: str,
    weights: str | None = None,
    weights_key: str | None = None,
    seed: int = 0,
    model_args: str | None = None,
    task: str | None = None,
    prompt: str | None = None,
) -> Any:
    """The `nn.Module` that MODEL names, as the harness builds it. It seeds the random generators."""
    from harness.runtimes.torch.loading import by_name, modules  # most workers need no PyTorch

    source = by_name.find_module(model).with_weights(Path(weights) if weights else None, weights_key, seed)
    return modules.load_network(source.built_with(model_args, task, prompt)).module
