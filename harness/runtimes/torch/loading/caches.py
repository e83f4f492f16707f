"""What a layer keeps for its next call, as YOLO's head keeps the anchors for the last input's shape."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

State = dict[str, Any]


def _state(layer: torch.nn.Module) -> State:
    return vars(layer) | {"_buffers": dict(layer._buffers)}


def _set_state(layer: torch.nn.Module, state: State) -> None:
    vars(layer).clear()
    vars(layer).update(state | {"_buffers": dict(state["_buffers"])})


def _is_size(value: Any) -> bool:
    return all(type(each) is int for each in (value if isinstance(value, tuple | list) else [value]))


class Caches:
    def __init__(self, layers: Iterable[torch.nn.Module] = ()) -> None:
        self.loaded = [
            (each, _state(each)) for each in layers if not isinstance(each, torch.jit.ScriptModule)
        ]

    @contextmanager
    def as_loaded(self) -> Iterator[None]:
        """For layers that have noted a size since. A graph that used their caches would hold only there."""
        changed = []
        for layer, loaded in self.loaded:
            if any(value is not loaded.get(name) and _is_size(value) for name, value in vars(layer).items()):
                changed.append((layer, _state(layer)))
                _set_state(layer, loaded)
        try:
            yield
        finally:
            for layer, state in changed:
                _set_state(layer, state)
