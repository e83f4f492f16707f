"""Seeded random inputs, for timing a model that has no data."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError, limits
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.pixels import Processor
from harness.inputs.data.samples import Samples, digest
from harness.inputs.sources.facts import InputSpec

COUNT = 32
SEQUENCE_LENGTH = 64
MOST_READINGS = 27


@dataclass(kw_only=True)
class RandomSamples(Samples):
    inputs: dict[str, tuple[tuple[int, ...], str]]
    seed: int

    def __len__(self) -> int:
        return COUNT

    def read(self, rows: Array) -> Arrays:
        return {name: np.stack([self._sample(name, row) for row in rows]) for name in self.inputs}

    def identities(self) -> list[bytes]:
        return [digest(self.seed, row) for row in range(COUNT)]

    def _sample(self, name: str, row: int) -> Array:
        shape, dtype = self.inputs[name]
        random = np.random.default_rng([self.seed, row, list(self.inputs).index(name)])
        if "mask" in name.lower():  # nothing is masked out; PyTorch's padding masks say so with False
            return np.full(shape, "pad" not in name.lower(), dtype)
        if np.dtype(dtype).kind == "f":
            return random.standard_normal(shape, np.float32).astype(dtype)
        if "len" in name.lower() or "type" in name.lower():
            return np.full(shape, "len" in name.lower(), dtype)
        # Any embedding has rows 0 and 1. The first is set, in case this is a mask by another name.
        values = random.integers(0, 256 if dtype == "uint8" else 2, shape)
        values.flat[0] = 1
        return np.asarray(values).astype(dtype)


def _shape(spec: InputSpec, model: ModelInputs) -> tuple[int, ...]:
    if spec.fixed_shape is not None:
        return spec.fixed_shape
    if spec.shape and len(spec.shape) == 1 and (model.facts.takes_text or model.options.sequence_length):
        return (model.options.sequence_length or SEQUENCE_LENGTH,)
    if model.processor and not model.facts.takes_text:
        return Processor(model.processor)(Image.new("RGB", (256, 256))).shape
    raise InputError(f"the shape of the input {spec.name} is not known; give --data or --input-shape")


def random_readings(model: ModelInputs) -> list[Samples]:
    specs = [x for x in model.inputs if x.required or (model.facts.takes_text and "mask" in x.name)]
    specs = specs or [model.only_input("random data")]
    shapes = [_shape(spec, model) for spec in specs]
    limits.refuse_past(limits.BATCH_BYTES // 8, 4 * sum(map(math.prod, shapes)), "one sample")
    dtypes = [[spec.dtype] if spec.dtype else ["float32", "int64", "bool"] for spec in specs]
    readings: list[Samples] = []
    for chosen in itertools.islice(itertools.product(*dtypes), MOST_READINGS):
        inputs = {spec.name: (shape, dtype) for spec, shape, dtype in zip(specs, shapes, chosen, strict=True)}
        readings.append(RandomSamples(source="seeded random inputs", inputs=inputs, seed=model.options.seed))
    return readings
