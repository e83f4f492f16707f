"""Seeded random inputs, for timing a model that has no data."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError, limits
from harness.inputs.data.media.audio import audio_steps
from harness.inputs.data.media.pixels import PIXEL_MASK, pipelines, uses_processor
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import IDENTITY, Samples, digest
from harness.inputs.data.text import EXAMPLE_LENGTH, text_steps
from harness.inputs.sources.facts import InputSpec
from harness.tasks.preprocessing.pictures import PictureSteps
from harness.tasks.preprocessing.stored import Steps

COUNT = 32
MOST_READINGS = 27
PICTURE_SIZE = (256, 256)


@dataclass(kw_only=True)
class RandomSamples(Samples):
    inputs: list[InputSpec]  # each with a type and a fixed shape
    seed: int

    def __post_init__(self) -> None:
        self.batch_axes = {spec.name: spec.batch_axis for spec in self.inputs}

    def __len__(self) -> int:
        return COUNT

    def prepare(self, rows: Array) -> tuple[Arrays, None]:
        return {spec.name: np.stack([self._sample(spec, row) for row in rows]) for spec in self.inputs}, None

    def identities(self) -> Array:
        return np.array([digest(self.seed, row) for row in range(COUNT)], IDENTITY)

    def _sample(self, spec: InputSpec, row: int) -> Array:
        name, shape, dtype = spec.name.lower(), spec.fixed_shape or (), str(spec.dtype)
        random = np.random.default_rng([self.seed, row, self.inputs.index(spec)])
        if spec.keys:
            return np.array(
                dict(zip(spec.keys, random.standard_normal(len(spec.keys)).tolist(), strict=True))
            )
        if dtype == "object":
            return np.asarray(random.integers(0, 9, shape)).astype(str).astype(object)
        if "mask" in name:  # nothing is masked out; PyTorch's padding masks say so with False
            return np.full(shape, "pad" not in name, dtype)
        if spec.batch_axis is None and math.prod(shape) < COUNT:  # a setting, such as a speed
            return np.ones(shape, dtype)
        if np.dtype(dtype).kind == "f":
            return random.standard_normal(shape, np.float32).astype(dtype)
        if "len" in name and not shape:
            sequences = (each.fixed_shape[0] for each in self.inputs if each.fixed_shape)
            return np.full(shape, next(sequences, 1), dtype)
        if "len" in name or "type" in name:
            return np.full(shape, "len" in name, dtype)
        # Any embedding has rows 0 and 1. The first is set, in case this is a mask by another name.
        values = np.asarray(random.integers(0, 256 if dtype == "uint8" else 2, shape))
        values.flat[0] = 1
        return values.astype(dtype)


def _shape(spec: InputSpec, model: ModelInputs) -> tuple[int, ...]:
    if spec.fixed_shape is not None:
        return spec.fixed_shape
    if uses_processor(model):
        shape = pipelines(model, lambda: PICTURE_SIZE)[0].pixels(Image.new("RGB", PICTURE_SIZE))[0].shape
        return shape[1:] if spec.name == PIXEL_MASK else shape
    audio, lengths = model.processors.audio, model.options.sequence_length
    length = lengths[-1] if lengths else audio.rate if audio else model.options.sample_rate
    if spec.shape is None and model.medium in ("text", "audio"):
        return () if "len" in spec.name.lower() else (length or EXAMPLE_LENGTH,)
    if spec.shape is None:
        raise InputError(f"the shape of the input {spec.name} is not known; give --data or --input-shape")
    return tuple(size if isinstance(size, int) else length or EXAMPLE_LENGTH for size in spec.shape)


def _specs(model: ModelInputs) -> list[InputSpec]:
    specs = {
        s.name: s
        for s in model.inputs
        if s.required or (model.facts.takes_text and s.name == "attention_mask")
    }
    if model.processors.text and model.facts.takes_containers:
        parts = text_steps(model, "random data")[0].inputs
        return [replace(specs.get(name, InputSpec(name)), dtype=dtype) for name, (_, dtype) in parts.items()]
    return list(specs.values()) or [model.only_input("random data")]


def _own_steps(model: ModelInputs) -> Steps | None:
    """Those that real samples would go through."""
    with suppress(InputError):  # it may take inputs that no processor gives
        if model.medium == "text" and model.processors.text:
            return text_steps(model, "random data")[0]
        if model.medium == "audio":
            return audio_steps(model)[0]
        if uses_processor(model) and isinstance(
            way := pipelines(model, lambda: PICTURE_SIZE)[0], PictureSteps
        ):
            return way
    return None


def random_readings(model: ModelInputs) -> list[Samples]:
    specs = _specs(model)
    shapes = [_shape(spec, model) for spec in specs]
    limits.refuse_past(limits.BATCH_BYTES // 8, 4 * sum(map(math.prod, shapes)), "one sample")
    dtypes = [[spec.dtype] if spec.dtype else ["float32", "int64", "bool"] for spec in specs]
    readings: list[Samples] = []
    for chosen in itertools.islice(itertools.product(*dtypes), MOST_READINGS):
        inputs = [
            replace(s, shape=shape, dtype=dtype)
            for s, shape, dtype in zip(specs, shapes, chosen, strict=True)
        ]
        readings.append(RandomSamples(source="seeded random inputs", inputs=inputs, seed=model.options.seed))
        readings[-1].steps = _own_steps(model)
        for spec, shape in zip(specs, shapes, strict=True):
            if spec.shape and not spec.fixed_shape and not (model.medium or model.options.sequence_length):
                readings[-1].notes.append(
                    f"{spec.name} has free sizes, taken as {list(shape)}; --input-shape sets them."
                )
    return readings
