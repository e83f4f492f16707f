"""Seeded random inputs, for timing a model that has no data."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from harness import limits
from harness.arrays import Array, Arrays
from harness.data.needs import Needs
from harness.data.pixels import Processor
from harness.data.samples import Samples, digest
from harness.errors import InputError
from harness.sources.facts import InputSpec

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


def _shape(spec: InputSpec, needs: Needs) -> tuple[int, ...]:
    if spec.fixed_shape is not None:
        return spec.fixed_shape
    if spec.shape and len(spec.shape) == 1 and (needs.facts.takes_text or needs.options.sequence_length):
        return (needs.options.sequence_length or SEQUENCE_LENGTH,)
    if needs.processor and not needs.facts.takes_text:
        return Processor(needs.processor)(Image.new("RGB", (256, 256))).shape
    raise InputError(f"the shape of the input {spec.name} is not known; give --data or --input-shape")


def random_readings(needs: Needs) -> list[Samples]:
    specs = [
        spec for spec in needs.inputs if spec.required or (needs.facts.takes_text and "mask" in spec.name)
    ]
    specs = specs or [needs.only_input("random data")]
    shapes = [_shape(spec, needs) for spec in specs]
    limits.refuse_past(limits.BATCH_BYTES // 8, 4 * sum(map(math.prod, shapes)), "one sample")
    dtypes = [[spec.dtype] if spec.dtype else ["float32", "int64", "bool"] for spec in specs]
    return [
        RandomSamples(
            source="seeded random inputs",
            inputs={
                spec.name: (shape, dtype) for spec, shape, dtype in zip(specs, shapes, chosen, strict=True)
            },
            seed=needs.options.seed,
        )
        for chosen in itertools.islice(itertools.product(*dtypes), MOST_READINGS)
    ]
