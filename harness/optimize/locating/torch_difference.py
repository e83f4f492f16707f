"""The first step of a PyTorch model whose result an exported file does not reproduce. Runs in a worker.

Exporters rename and fuse, so values are matched by content. A step is reproduced if the file has its
result, or that of a step soon after it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from harness.core import Array, Arrays
from harness.optimize.locating.onnx_difference import differs, every_value
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch import jit
from harness.runtimes.torch.capture.fast_paths import without_fast_paths
from harness.runtimes.torch.capture.python_calls import following_sizes
from harness.runtimes.torch.loading.modules import load_network
from harness.runtimes.torch.loading.network import Network, tensors_in, to_tensors
from harness.runtimes.torch.loading.user_code import current_line

FUSED_STEPS = 3  # as a convolution, its batch norm and its activation may be


@dataclass
class Operation:
    operator: str
    layer: str
    line: str | None
    result: torch.Tensor
    sources: list[Operation]
    users: list[Operation] = field(default_factory=list)


class _Recorder(TorchFunctionMode):
    """Each step that computes floats from the inputs."""

    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.steps: list[Operation] = []
        self.layers: list[tuple[str, str | None]] = [("", None)]
        self.origins: Any = WeakIdKeyDictionary({tensor: [] for tensor in inputs})

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        used = [tensor for tensor in tensors_in((args, kwargs)) if tensor in self.origins]
        sources = [step for tensor in used for step in self.origins[tensor]]
        if not used:
            return result
        for tensor in tensors_in(result):
            if tensor.is_floating_point():
                layer, made_at = self.layers[-1]
                operator = getattr(function, "__name__", "").strip("_")
                line = current_line() or made_at
                self.steps.append(Operation(operator, layer, line, tensor.clone(), sources))
                self.origins[tensor] = self.steps[-1:]
                for source in sources:
                    source.users.append(self.steps[-1])
            else:
                self.origins[tensor] = sources
        return result

    @contextmanager
    def following(self, model: torch.nn.Module, made_at: dict[int, str | None]) -> Iterator[None]:
        def leave(*_: Any) -> None:
            self.layers.pop()

        with ExitStack() as hooks:
            for name, layer in model.named_modules():
                place = (name, made_at.get(id(layer)))
                hook = layer.register_forward_pre_hook(lambda *_, place=place: self.layers.append(place))
                hooks.enter_context(hook)
                hooks.enter_context(layer.register_forward_hook(leave))
            with self:
                yield


def _load(source: ModuleSource) -> tuple[Network, dict[int, str | None]]:
    """With the line that added each layer, since a Sequential has no forward that the user wrote."""
    made_at: dict[int, str | None] = {}

    def note(_: torch.nn.Module, __: str, layer: torch.nn.Module) -> None:
        made_at.setdefault(id(layer), current_line())

    with torch.nn.modules.module.register_module_module_registration_hook(note):
        return load_network(source), made_at


def _record(
    network: Network, made_at: dict[int, str | None], feed: dict[str, torch.Tensor]
) -> tuple[list[Operation], list[Operation]]:
    """All the steps, and those that give the outputs."""
    recorder = _Recorder(list(feed.values()))
    with torch.no_grad(), recorder.following(network.module, made_at):
        outputs = network(feed)
    return recorder.steps, [step for tensor in outputs.values() for step in recorder.origins.get(tensor, [])]


def _traced_values(network: Network, example: Arrays, feed: Arrays) -> list[Array]:
    """From a trace like the file's, which returns every step."""

    class EveryStep(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = network.module

        def forward(self, *inputs: torch.Tensor) -> Any:
            steps, _ = _record(network, {}, dict(zip(example, inputs, strict=True)))
            return tuple(step.result for step in steps)

    with following_sizes(network.module), torch.no_grad():
        traced = jit.trace(EveryStep(), tuple(to_tensors(example).values()), check_trace=False)
        return [value.numpy(force=True) for value in traced(*to_tensors(feed).values())]


def locate(source: ModuleSource, onnx: Path | None, example: Arrays, feed: Arrays, atol: float) -> str | None:
    network, made_at = _load(source)
    with without_fast_paths(network, example):
        steps, last = _record(network, made_at, to_tensors(feed))
        values = [*every_value(onnx, feed).values()] if onnx else _traced_values(network, example, feed)
    by_size: dict[int, list[Array]] = {}
    for value in (*values, *feed.values()):
        by_size.setdefault(value.size, []).append(value)

    def is_found(step: Operation) -> bool:
        result = step.result.numpy(force=True)
        start = result.reshape(-1)[:64]  # most candidates differ at once
        tolerance = atol * float(step.result.nan_to_num(0, 0, 0).abs().max()) if result.size else 0
        alike = (
            x for x in by_size.get(result.size, ()) if not (abs(x.reshape(-1)[:64] - start) > tolerance).any()
        )
        return any(not differs(result, value, atol) for value in alike)

    found = {id(step) for step in steps if is_found(step)}

    def is_reproduced(step: Operation, reach: int = FUSED_STEPS) -> bool:
        return id(step) in found or (reach > 0 and any(is_reproduced(user, reach - 1) for user in step.users))

    # Back from the wrong outputs, through all that is wrong too.
    wrong, waiting = set(), [step for step in last if id(step) not in found]
    while waiting:
        if id(step := waiting.pop()) not in wrong:
            wrong.add(id(step))
            waiting += [earlier for earlier in step.sources if not is_reproduced(earlier)]
    if (first := next((step for step in steps if id(step) in wrong), None)) is None:
        return None
    layer = f"{first.layer} ({first.operator})" if first.layer else first.operator
    return f"the first layer that differs is {layer}" + (f", at {first.line}" if first.line else "")
