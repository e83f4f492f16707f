"""Finds the batch in the shapes that an ONNX file or a saved program declares."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from harness.inputs.sources.facts import InputSpec

BATCH_NAME = re.compile(r".*batch.*|b|bs|bsz", re.IGNORECASE)


class Declared(NamedTuple):
    dtype: str
    shape: tuple[int | str, ...] | None  # None where even its rank is left open


def _batch(shapes: list[tuple[int | str, ...]]) -> int | str:
    """Its name, or else its fixed size."""
    names = [size for shape in shapes for size in shape if isinstance(size, str)]
    leading = [shape[0] for shape in shapes if shape]
    likeliest_first = [
        *filter(BATCH_NAME.fullmatch, names),
        *(size for size in leading if size in names),
        *leading,
    ]
    return likeliest_first[0] if likeliest_first else 1


def _axis(shape: tuple[int | str, ...], batch: int | str) -> int | None:
    if batch in shape:
        return shape.index(batch)
    free = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
    return free[0] if free and isinstance(batch, str) else None  # the batch, under another name


def declared_inputs(declared: Mapping[str, Declared]) -> tuple[list[InputSpec], int | None]:
    """With the batch size, where that is fixed."""
    shapes = [each.shape for each in declared.values() if each.shape is not None]
    batch, inputs = _batch(shapes) if shapes else "batch", []
    for name, (dtype, shape) in declared.items():
        if shape is None:
            inputs.append(InputSpec(name, dtype))
        else:
            axis = _axis(shape, batch)
            sample = tuple(size for place, size in enumerate(shape) if place != axis)
            inputs.append(InputSpec(name, dtype, sample, batch_axis=axis))
    return inputs, batch if isinstance(batch, int) else None
