"""A PyTorch module, called with named tensors. Runs in workers."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_unflatten

from harness.runtimes.torch.loading.caches import Caches
from harness.runtimes.torch.loading.nesting import nested

Tensors = dict[str, torch.Tensor]


@dataclasses.dataclass
class Network:
    """A module in eval mode, and how to call it."""

    module: torch.nn.Module
    required: list[str] = dataclasses.field(default_factory=list)  # empty where `forward` takes only *args
    optional: list[str] = dataclasses.field(default_factory=list)
    positional: int = 0  # how many of the required ones go by position
    program: Any = None  # the ExportedProgram of a .pt2 file
    caches: Caches = dataclasses.field(default_factory=Caches)

    def arguments(self, tensors: Tensors) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.program is not None:
            return tree_unflatten([tensors[name] for name in self.required], self.program.call_spec.in_spec)
        if not self.required and not self.optional:
            return tuple(tensors.values()), {}
        by_name = nested(tensors, self.required, self.optional)
        return tuple(by_name.pop(name) for name in self.required[: self.positional]), by_name

    def __call__(self, tensors: Tensors) -> Tensors:
        args, kwargs = self.arguments(tensors)
        return named_outputs(self.module(*args, **kwargs), tensors)


class Flat(torch.nn.Module):
    """The network as exporters want it: tensors in by position, and a tensor or a tuple of them out."""

    def __init__(
        self, network: Network, input_names: list[str], around: Callable[[], Any] = nullcontext
    ) -> None:
        super().__init__()
        self.model, self.network, self.input_names = network.module, network, input_names
        self.around, self.training = around, False

    def forward(self, *inputs: torch.Tensor) -> Any:
        tensors = dict(zip(self.input_names, inputs, strict=True))
        args, kwargs = self.network.arguments(tensors)
        with self.around(), self.network.caches.as_loaded():
            result = self.model(*args, **kwargs)
        outputs = tuple(named_outputs(result, tensors).values())
        return outputs[0] if len(outputs) == 1 else outputs


def to_tensors(feed: Mapping[str, Any]) -> Tensors:
    return {name: torch.from_numpy(np.require(a, requirements=["C", "W"])) for name, a in feed.items()}


def tensors_in(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def named_outputs(result: Any, inputs: Mapping[str, Any] | None = None) -> Tensors:
    """Each tensor in a result under its own name, which no input has."""
    if isinstance(result, list) and len(result) == 1 and isinstance(result[0], Mapping):
        result = result[0]  # one picture's detections
    outputs = dict(_walk(result, ""))
    return {f"{name}_out" if name in (inputs or ()) else name: tensor for name, tensor in outputs.items()}


def _walk(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor | torch.fx.Proxy):  # the latter while PyTorch's quantizer traces
        yield name or "output", value
        return
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif dataclasses.is_dataclass(value):
        parts = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple | list):
        parts = list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
        name = name or ("" if hasattr(value, "_fields") else "output")
    else:
        return
    for key, part in parts:
        yield from _walk(part, f"{name}_{key}" if name else str(key))
