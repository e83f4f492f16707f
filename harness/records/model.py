"""Records that describe a model and its data."""

import math
from typing import Any

from pydantic import BaseModel

from harness.core import Arrays
from harness.core.options import OutputKind

USUAL_FREE_SIZE = 128


class Tensor(BaseModel):
    name: str
    dtype: str
    shape: list[int | str]  # a name stands for a free size

    @property
    def free_axes(self) -> dict[int, str]:
        return {axis: size for axis, size in enumerate(self.shape) if isinstance(size, str)}


class Signature(BaseModel):
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_kinds: dict[str, OutputKind]
    fixed_batch: int | None = None
    timed_shapes: dict[str, list[int]]  # of one sample
    other_shapes: dict[str, list[int]] | None = None  # at which free sizes were proven free

    @property
    def free_axes(self) -> dict[str, list[tuple[str, int]]]:
        """Each free size by name, with the inputs and axes that have it."""
        places: dict[str, list[tuple[str, int]]] = {}
        for tensor in self.inputs:
            for axis, name in tensor.free_axes.items():
                places.setdefault(name, []).append((tensor.name, axis))
        return places

    def sizes_of(self, feed: Arrays) -> dict[str, int]:
        return {name: feed[tensor].shape[axis] for name, ((tensor, axis), *_) in self.free_axes.items()}

    @property
    def output_bytes(self) -> int:
        """A rough figure for one sample."""
        shapes = ([n if isinstance(n, int) else USUAL_FREE_SIZE for n in x.shape[1:]] for x in self.outputs)
        return sum(4 * math.prod(shape) for shape in shapes)


class DataSummary(BaseModel):
    source: str
    test_source: str | None = None
    train: int
    validation: int
    test: int
    test_duplicates: int = 0  # left out, because they also occur in training
    labelled: bool
    random: bool = False
    classes: list[str] | None = None
    preprocessing: dict[str, Any] = {}
    notes: list[str] = []


class Layer(BaseModel):
    name: str
    kind: str
    output_shape: list[int]  # of one sample
    parameters: int
    macs: int
    bytes: int
    parameter_share: float = 0
    mac_share: float = 0
    sources: list[int] = []  # the rows that feed this one
    dead_share: float | None = None
    saturated_share: float | None = None


class Inspection(BaseModel):
    """What `inspect` returns."""

    model: str
    input_shapes: dict[str, list[int]]
    parameters: int
    macs: int
    flops: int
    bytes: int
    matrix_mac_share: float
    layers: list[Layer]
    warnings: list[str] = []
    shift_stability: float | None = None
