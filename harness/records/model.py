"""Records that describe a model and its data."""

import math
from typing import Any

from pydantic import BaseModel

from harness.core import Arrays, batch_axes
from harness.core.options import OutputKind
from harness.records.task import TaskSpec

USUAL_FREE_SIZE = 128


class Tensor(BaseModel):
    name: str
    dtype: str
    shape: list[int | str]  # a name stands for a free size
    batch_axis: int | None = 0

    @property
    def sample_shape(self) -> list[int | str]:
        return [size for axis, size in enumerate(self.shape) if axis != self.batch_axis]

    @property
    def free_axes(self) -> dict[int, str]:
        return {axis: size for axis, size in enumerate(self.shape) if isinstance(size, str)}


class Signature(BaseModel):
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_kinds: dict[str, OutputKind]
    task: TaskSpec | None = None
    fixed_batch: int | None = None
    timed_shapes: dict[str, list[int]]  # of one sample; with real batches, in a typical one
    real_batches: bool = False  # the samples differ in size, and are timed as they come
    example_shapes: dict[str, list[int]] | None = None  # at which such a model is exported
    other_shapes: dict[str, list[int]] | None = None  # at which free sizes were proven free
    padding_matters: bool = False  # a sample gets another answer beside a longer one
    repeatable: bool = True  # or else it draws random numbers

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether the batch size alone sets the shape of every input and output, and all hold numbers."""
        tensors = [*self.inputs, *self.outputs]
        sizes = [size for tensor in tensors for size in tensor.sample_shape]
        return all(isinstance(size, int) for size in sizes) and all(t.dtype != "object" for t in tensors)

    @property
    def usual_shapes(self) -> dict[str, list[int]]:
        return self.example_shapes or self.timed_shapes

    def at_length(self, length: int) -> Signature:
        """To be timed with this size on each input's only free axis."""
        shapes = dict(self.timed_shapes)
        for tensor in self.inputs:
            if sum(isinstance(size, str) for size in tensor.sample_shape) == 1:
                shapes[tensor.name] = [
                    length if isinstance(size, str) else size for size in tensor.sample_shape
                ]
        return self.model_copy(update={"timed_shapes": shapes})

    @property
    def batch_axes(self) -> batch_axes.BatchAxes:
        return {tensor.name: tensor.batch_axis for tensor in self.inputs}

    def batch_size(self, feed: Arrays) -> int:
        return batch_axes.batch_size(feed, self.batch_axes)

    def first_rows(self, feed: Arrays, count: int) -> Arrays:
        rows = batch_axes.as_rows(feed, self.batch_axes)
        return batch_axes.as_taken({name: array[:count] for name, array in rows.items()}, self.batch_axes)

    def output_rows(self, outputs: Arrays, size: int, count: int) -> Arrays:
        """With the batch first, and only the first `count` of its `size` samples."""
        rows = dict(outputs)
        for tensor in self.outputs:
            array, axis = outputs[tensor.name], tensor.batch_axis
            if axis is None:
                continue
            if size == 1 and array.ndim < len(tensor.shape):  # the model's squeeze() took the batch
                array = array[None]
            elif array.ndim > axis:
                array = array.transpose(axis, *(other for other in range(array.ndim) if other != axis))
            rows[tensor.name] = array[:count] if array.shape[:1] == (size,) else array
        return rows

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
        shapes = (
            [n if isinstance(n, int) else USUAL_FREE_SIZE for n in x.sample_shape] for x in self.outputs
        )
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
    columns: dict[str, list[str]] = {}  # of a table, by the part that they play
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
