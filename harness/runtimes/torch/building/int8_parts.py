"""For a model that PyTorch's quantizer cannot trace whole: its largest traceable parts, each alone."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from harness.runtimes.torch.loading.network import Network, Tensors

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
WEIGHTED = (*CONVOLUTIONS, nn.Linear)


class Part(nn.Module):
    """Runs in place of a module. Code that reads that module's attributes still finds them."""

    def __init__(self, graph: nn.Module, original: nn.Module) -> None:
        super().__init__()
        self.graph_module = graph
        self.float_type = nn.Parameter(torch.zeros(0))  # models read their type from their first parameter
        vars(self)["original"] = original.requires_grad_(False)  # not a child, so that it is not saved

    def forward(self, value: torch.Tensor) -> torch.Tensor:
        return self.graph_module(value)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or "original" not in vars(self):
                raise
            return getattr(self.original, name)


def _plain_inputs(network: Network, example: Tensors) -> dict[nn.Module, torch.Tensor | None]:
    """The input of each module that only ever takes one float tensor and returns a tensor."""
    inputs: dict[nn.Module, torch.Tensor | None] = {}

    def note(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        tensors = len(args) == 1 and not kwargs and all(map(torch.is_tensor, (*args, output)))
        plain = tensors and args[0].is_floating_point() and inputs.get(module, args[0]) is not None
        inputs[module] = args[0] if plain else None

    with ExitStack() as hooks, torch.no_grad():
        for module in network.module.modules():
            hooks.enter_context(module.register_forward_hook(note, with_kwargs=True))
        network(example)
    return inputs


def observe_parts(
    network: Network, example: Tensors, observe: Callable[[nn.Module, tuple[torch.Tensor, ...]], nn.Module]
) -> list[Part]:
    """Puts a part in place of each largest module that `observe` can trace."""
    inputs, parts = _plain_inputs(network, example), []

    def traced(module: nn.Module) -> nn.Module | None:
        value = inputs.get(module)
        if value is None or not any(isinstance(layer, WEIGHTED) for layer in module.modules()):
            return None
        try:
            return observe(module, (value,))
        except Exception:  # tracing gives up with any kind of error
            return None

    def visit(parent: nn.Module) -> None:
        for name, child in list(parent.named_children()):
            if (graph := traced(child)) is not None:
                parts.append(Part(graph, child).eval())
                setattr(parent, name, parts[-1])
            elif not isinstance(child, Part):
                visit(child)

    visit(network.module)
    return parts
