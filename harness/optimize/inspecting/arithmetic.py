"""The checks on layers that are the same for PyTorch and ONNX models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.records import Layer
from harness.tasks.logits import channel_axis

SATURATED = {"sigmoid": (0.01, 0.99), "tanh": (-0.99, 0.99)}
WARN_DEAD, WARN_SATURATED, WARN_SHIFT = 0.25, 0.25, 0.9
AXIS_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def dropped_pixels(
    width: int, outputs: int, window: int, stride: int, pad_before: int, dilation: int = 1
) -> int:
    """How many real pixels lie past the last window. Counting windows allows for `ceil_mode`."""
    return max(0, width + pad_before - ((outputs - 1) * stride + dilation * (window - 1) + 1))


def border_warning(
    name: str, sizes: Sequence[int], output_sizes: Sequence[int], *window: Sequence[int]
) -> list[str]:
    """`window` is the size, stride, padding and dilation."""
    axes = zip(sizes, output_sizes, *window, strict=False)
    counts = [dropped_pixels(*axis) for axis in axes]
    named = zip(counts, sizes, AXIS_NAMES.get(len(sizes), ()), strict=False)
    parts = [f"{count} of {size} in {axis}" for count, size, axis in named if count]
    return [f"{name} drops border pixels: {', '.join(parts)}"] if parts else []


class ActivationTally:
    """Watches one ReLU, sigmoid or tanh."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.active: Array | None = None
        self.saturated = self.values = 0

    def add(self, output: Array, channels_first: bool = False) -> None:
        if self.kind in SATURATED:
            low, high = SATURATED[self.kind]
            self.saturated += int(((output < low) | (output > high)).sum())
            self.values += output.size
        elif output.ndim > 1:
            axis = 1 if channels_first or output.ndim != 3 else 2
            active: Any = (output > 0).any(tuple(other for other in range(output.ndim) if other != axis))
            is_first = self.active is None or self.active.shape != active.shape
            self.active = active if is_first else active | self.active

    def record(self, layer: Layer) -> list[str]:
        if self.active is not None:
            layer.dead_share = 1 - float(self.active.mean())
            if layer.dead_share >= WARN_DEAD:
                return [f"{layer.name}: {layer.dead_share:.0%} of its channels are never active"]
        if self.values:
            layer.saturated_share = self.saturated / self.values
            if layer.saturated_share >= WARN_SATURATED:
                return [f"{layer.name}: {layer.saturated_share:.0%} of its outputs are saturated"]
        return []


@dataclass
class LayerTable:
    """What a worker finds in a model."""

    layers: list[Layer] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    matrix_macs: int = 0


def shift_stability(run: Callable[[Arrays], Array], feeds: Iterable[Arrays]) -> float:
    """How often the top class survives a shift of one pixel, in each of four directions."""
    kept = []
    for feed in feeds:
        ((name, images),) = feed.items()
        logits = run(feed)
        axes = (1, 2) if images.shape[3] in (1, 3) and images.shape[1] > 4 else (2, 3)
        for axis in axes:
            for step in (-1, 1):
                moved = images.take(np.arange(images.shape[axis]) + step, axis, mode="clip")
                after = run({name: moved})
                axis_of_classes = channel_axis(logits.shape) if logits.ndim > 1 else None
                if axis_of_classes is None or logits.shape[1] == 1:
                    kept.append(((after > 0) == (logits > 0)).reshape(-1))
                else:
                    kept.append((after.argmax(axis_of_classes) == logits.argmax(axis_of_classes)).reshape(-1))
    return float(np.concatenate(kept).mean())
