"""Samples held as arrays, and each way in which those arrays could fit a model's inputs."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError, nearest
from harness.inputs.data.labels import label_by_value
from harness.inputs.data.media.images import PictureSamples
from harness.inputs.data.media.pixels import Scaling, pipelines
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.sample_axes import Shared, by_sample
from harness.inputs.data.samples import IDENTITY, Samples, digest
from harness.inputs.sources.facts import InputSpec
from harness.tasks.preprocessing.decoding import visible

LABEL_NAMES = ("labels", "label")
CHANNEL_COUNTS = (1, 3, 4)
SCAN_BYTES = 2**22
MOST_READINGS = 8


@dataclass(frozen=True)
class Column:
    """One stored array, read as one input."""

    stored: Any  # an array or an ArrayFile
    dtype: str
    shape: tuple[int, ...]
    move_channels: bool = False
    scaling: Scaling | None = None

    def read(self, rows: Any) -> Array:
        values = np.moveaxis(self.stored[rows], -1, 1) if self.move_channels else self.stored[rows]
        values = np.ascontiguousarray(values.reshape(len(values), *self.shape), self.dtype)
        return self.scaling.apply(values) if self.scaling else values


@dataclass(kw_only=True)
class ArraySamples(Samples):
    columns: dict[str, Column]
    value_range: tuple[float, float] | None = None
    lines: Sequence[int] | None = None  # of a table

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).stored)

    def prepare(self, rows: Array) -> tuple[Arrays, None]:
        return {name: column.read(rows) for name, column in self.columns.items()}, None

    def place(self, row: int) -> str:
        return f"{self.source}, row {self.lines[row]}" if self.lines else super().place(row)

    def identities(self) -> Array:
        step = max(1, SCAN_BYTES // max(1, 4 * sum(math.prod(c.shape) for c in self.columns.values())))
        found = np.zeros(len(self), IDENTITY)
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            chunks = [column.read(rows) for column in self.columns.values()]
            for (name, column), chunk in zip(self.columns.items(), chunks, strict=True):
                if column.dtype != "object":
                    self._check(name, column, column.stored[rows], chunk, start)
            found[rows] = [digest(*sample) for sample in zip(*chunks, strict=True)]
        return found

    def _check(self, name: str, column: Column, stored: Array, read: Array, start: int) -> None:
        faults = {"holds NaN or a value too large for its type": np.isnan(read) | (read == np.inf)}
        if np.dtype(column.dtype).kind in "iub" and not column.move_channels:
            faults[f"holds a value that is not {column.dtype}"] = stored.reshape(read.shape) != read
        if bounds := (0, 1) if column.scaling else self.value_range:
            low, high = bounds
            faults[f"holds a value outside {low:g} to {high:g}"] = (stored < low) | (stored > high)
        for fault, bad in faults.items():
            if bad.any():
                raise InputError(f"{self.place(start + int(np.argwhere(bad)[0][0]))}: {name} {fault}")


@dataclass(kw_only=True)
class PictureArray(PictureSamples):
    stored: Any
    channels_first: bool

    def __len__(self) -> int:
        return len(self.stored)

    def picture(self, row: int) -> Image.Image:
        stored = self.stored[row]
        pixels = np.atleast_3d(np.moveaxis(stored, 0, -1) if self.channels_first else stored)
        if pixels.dtype.itemsize == 2 and pixels.shape[2] > 1:  # Pillow has no 16-bit colour
            pixels = (pixels / 257).round().astype(np.uint8)
        return visible(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def _reading(
    matched: list[tuple[InputSpec, Any]], source: str, model: ModelInputs, lines: Sequence[int] | None
) -> Iterator[Samples]:
    if len(matched) == 1 and _holds_pictures(*matched[0], model):
        yield from _picture_readings(*matched[0], source, model)
        return
    axes = {spec.name: None if isinstance(array, Shared) else spec.batch_axis for spec, array in matched}
    choices = [list(_columns(spec, array, source, model)) for spec, array in matched]
    for columns in itertools.islice(itertools.product(*choices), MOST_READINGS):
        scaling = next((vars(column.scaling) for column in columns if column.scaling), {})
        named = {spec.name: column for (spec, _), column in zip(matched, columns, strict=True)}
        plain = ArraySamples(
            source=source, columns=named, preprocessing=scaling, lines=lines, batch_axes=axes
        )
        yield replace(plain, value_range=model.facts.value_range)


def read_arrays(
    stored: Mapping[str, Any], source: str, model: ModelInputs, lines: Sequence[int] | None = None
) -> list[Samples]:
    arrays, taken = dict(stored), {spec.name for spec in model.inputs if spec.required}
    label_name = next((name for name in arrays if name.lower() in LABEL_NAMES and name not in taken), None)
    if label_name is None and len(arrays) == 2 and len(taken) <= 1:  # the customary x and y
        label_name = next((name for name in arrays if name.lower() == "y" and name not in taken), None)
    labels = arrays.pop(label_name) if label_name else None
    if not arrays:
        raise InputError(f"{source} holds no samples")
    readings: list[Samples] = []
    for matched in _matches(arrays, source, model):
        for spec, array in matched:
            if array.dtype.kind not in ("fiubUO" if spec.dtype == "object" else "fiub"):
                raise InputError(f"{source}: {spec.name} holds {array.dtype}, not numbers")
        readings += _reading(
            by_sample(matched, {label_name: labels} if label_name else {}, source), source, model, lines
        )
    for reading in readings:
        reading.classes = model.classes
        if labels is not None and model.wants_labels:
            label_by_value(reading, labels[:], model)
    return readings


def _matches(arrays: Mapping[str, Any], source: str, model: ModelInputs) -> list[list[tuple[InputSpec, Any]]]:
    """Each way to pair the arrays with inputs."""
    specs = {spec.name: spec for spec in model.inputs}
    required = [name for name, spec in specs.items() if spec.required]
    if len(arrays) == 1 and not arrays.keys() & specs.keys() and len(required) < 2:
        ((name, array),) = arrays.items()
        in_a_dict = model.inner_names([name]).values() if name and not model.options.input_shape else ()
        return [[(spec, array)] for spec in (model.only_input(source), *in_a_dict)]
    if not specs:
        return [[(InputSpec(name), array) for name, array in arrays.items()]]
    if len(required) == 1 and all(re.fullmatch(r"arr_\d+", name) for name in arrays):  # saved by position
        arrays = {f"{required[0]}.{name[4:]}": array for name, array in arrays.items()}
    if not arrays.keys() <= specs.keys() and model.inner_names(arrays):
        specs = {spec.name: specs.get(spec.name, spec) for spec in model.opened(arrays)}
    if missing := [name for name, spec in specs.items() if spec.required and name not in arrays]:
        found = ", ".join(name or "one without a name" for name in arrays)
        raise InputError(f"{source} has no array for the input {', '.join(missing)}; it has {found}")
    if extra := [name for name in arrays if name not in specs]:
        known = nearest(extra[0], [*specs, "labels"])
        raise InputError(f"{source}: the model has no input {extra[0]!r}; {known}")
    return [[(spec, arrays[name]) for name, spec in specs.items() if name in arrays]]


def _holds_pictures(spec: InputSpec, array: Any, model: ModelInputs) -> bool:
    sample = array.shape[1:]
    if array.dtype.name not in ("uint8", "uint16") or spec.dtype not in (None, "float32"):
        return False
    if model.facts.normalize == "raw":  # its values are counts on a scale of its own
        return False
    if len(sample) == 2:
        return len(spec.shape or ()) == 3 or Scaling.asked(model) is not None
    return len(sample) == 3 and (sample[0] in CHANNEL_COUNTS or sample[2] in CHANNEL_COUNTS)


def _picture_readings(spec: InputSpec, array: Any, source: str, model: ModelInputs) -> list[Samples]:
    sample = array.shape[1:]
    first = len(sample) == 3 and sample[0] in CHANNEL_COUNTS
    if first and sample[2] in CHANNEL_COUNTS and sample != spec.shape:
        raise InputError(f"{source}: samples of shape {sample} could have their channels first or last")
    ways = pipelines(model, lambda: sample[1:] if first else sample[:2])
    return [PictureArray(source=source, stored=array, channels_first=first, pipeline=way) for way in ways]


def _columns(spec: InputSpec, array: Any, source: str, model: ModelInputs) -> Iterator[Column]:
    sample: tuple[int, ...] = array.shape[1:]
    layouts = [Column(array, "", sample)]
    if len(sample) == 3 and sample[2] in CHANNEL_COUNTS:
        layouts.append(Column(array, "", (sample[2], *sample[:2]), move_channels=True))
    if len(sample) == 2:
        layouts.append(Column(array, "", (1, *sample)))
    if len(sample) <= 1 and spec.fixed_shape and math.prod(spec.fixed_shape) == math.prod(sample):
        layouts = [Column(array, "", spec.fixed_shape)]
    if not (layouts := [layout for layout in layouts if spec.fits(layout.shape)]):
        message = f"{source}: samples have shape {sample}, but the model's {spec.name} takes {spec.shape}"
        raise InputError(message)
    own_type = "float32" if array.dtype.kind == "f" else array.dtype.name
    dtypes = [spec.dtype] if spec.dtype else list(dict.fromkeys([own_type, "float32", "int64"]))
    asked = Scaling.asked(model) if model.options.normalize or model.options.mean else None
    for dtype, layout in itertools.product(dtypes, layouts):
        scaled = dtype == "float32" and len(layout.shape) == 3
        yield replace(layout, dtype=dtype, scaling=asked if scaled else None)
