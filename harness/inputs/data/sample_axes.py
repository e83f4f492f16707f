"""Arrays may be saved as a model takes them: with the samples on another axis, or one for all samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.core import Array, InputError, limits
from harness.inputs.sources.facts import InputSpec

Matched = list[tuple[InputSpec, Any]]


class _Moved:
    def __init__(self, stored: Any, axis: int) -> None:
        self.stored, self.axis, self.dtype = stored, axis, stored.dtype
        self.shape = (stored.shape[axis], *stored.shape[:axis], *stored.shape[axis + 1 :])

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Array:
        return np.moveaxis(self.stored[(*[slice(None)] * self.axis, rows)], self.axis, 0)


class Shared:
    def __init__(self, stored: Any, count: int) -> None:
        self.value = np.asarray(stored[...])
        self.dtype, self.shape = self.value.dtype, (count, *self.value.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Array:
        return np.broadcast_to(self.value, self.shape)[rows]


def _declared_axis(spec: InputSpec, shape: tuple[int, ...]) -> int | None:
    """Where the array fits only as the model declares it."""
    axis = spec.batch_axis
    if not shape or (axis is None and spec.fits(shape)):
        return None
    return axis if axis and axis < len(shape) and not spec.fits(shape[1:]) else 0


def by_sample(matched: Matched, labels: Mapping[Any, Any], source: str) -> Matched:
    """Each with its samples first."""
    axes = [_declared_axis(spec, array.shape) for spec, array in matched]
    lengths = {s.name: a.shape[axis] for (s, a), axis in zip(matched, axes, strict=True) if axis is not None}
    counted = {name: array.shape[0] if array.shape else 0 for name, array in labels.items()}
    if not (count := max((counted or lengths).values(), default=0)):
        raise InputError(f"{source} holds no samples")
    limits.refuse_past(limits.SAMPLES, count, source, "samples")
    found: Matched = []
    for (spec, array), axis in zip(matched, axes, strict=True):
        if axis is not None and array.shape[axis] != count and count in array.shape:
            other = array.shape.index(count)
            axis = other if spec.fits(_Moved(array, other).shape[1:]) else axis
        if axis is not None and array.shape[axis] == count:
            found.append((spec, _Moved(array, axis) if axis else array))
        elif axis is None or (spec.shape is None and len(matched) > 1 and 4 * array.shape[0] <= count):
            found.append((spec, Shared(array, count)))
        else:
            listed = ", ".join(f"{name} has {length}" for name, length in (lengths | counted).items())
            raise InputError(f"{source}: the arrays differ in their number of samples: {listed}")
    return found
