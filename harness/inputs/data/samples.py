"""Samples, and a split of them."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.core.batch_axes import BatchAxes, as_taken
from harness.tasks.base import Batch
from harness.tasks.preprocessing.stored import Steps

IDENTITY = "S16"
Shapes = dict[str, list[int]]


def digest(*parts: Any) -> bytes:
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        if not isinstance(part, bytes):
            array = np.ascontiguousarray(part)
            part = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        hasher.update(part)
    return hasher.digest()


class Annotations:
    """Labels that are read as they are needed: masks, boxes, tags or texts."""

    task: Any = None  # the one that such labels show

    def __getitem__(self, row: int) -> Any:
        raise NotImplementedError

    def identity(self) -> bytes:
        raise NotImplementedError

    def fit(self, class_count: int | None, by_number: bool) -> None:
        """Once the model's outputs are known. `by_number`: it gives each class the data's own number."""


@dataclass(kw_only=True)
class Samples:
    """One reading of a data source, as a model's inputs."""

    source: str
    labels: Array | None = None
    annotations: Annotations | None = None
    groups: Array | None = None  # rows with the same one stay together
    classes: list[str] | None = None
    class_numbers: list[int] | None = None  # that the data gives them
    steps: Steps | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    table_columns: dict[str, list[str]] = field(default_factory=dict)
    batch_axes: BatchAxes = field(default_factory=dict)
    ragged_axes: dict[str, dict[int, str]] = field(default_factory=dict)  # along which samples differ in size
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        raise NotImplementedError

    def prepare(self, rows: Array) -> tuple[Arrays, Sequence[Any] | None]:
        """With the batch first in every input, and what the preprocessing says of each row."""
        raise NotImplementedError

    def read(self, rows: Array) -> Arrays:
        return self.prepare(rows)[0]

    def identities(self) -> Array:
        """A digest of each sample. This reads every one, so it also finds a bad one."""
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where a person finds this sample."""
        return f"{self.source}, sample {row + 1}"

    def example_sizes(self) -> dict[str, int]:
        """Of the ragged axes. A model is exported at these, since a sample's own may be tiny or huge."""
        return {}

    @property
    def is_labelled(self) -> bool:
        return self.labels is not None or self.annotations is not None

    def drop_labels(self, why: str | None = None) -> None:
        if why and self.is_labelled:
            self.notes.append(f"The labels were not used: {why}.")
        self.labels = self.annotations = None


@dataclass
class Split:
    samples: Samples
    rows: Array
    hash: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Array | None:
        return None if self.samples.labels is None else self.samples.labels[self.rows]

    @cached_property
    def sample_bytes(self) -> int:
        return max(1, sum(array.nbytes for array in self.take(1).values()))

    def first(self, count: int) -> Split:
        return Split(self.samples, self.rows[:count], f"{self.hash}:{min(count, len(self))}")

    def read(self, count: int, start: int = 0) -> Arrays:
        """Exactly this many samples, repeated where there are too few, with the batch first."""
        return self.samples.read(self.rows.take(range(start, start + count), mode="wrap"))

    def take(self, count: int) -> Arrays:
        """The same, as the model takes them."""
        return as_taken(self.read(count), self.samples.batch_axes)

    def batches(self, size: int, full: bool = False) -> Iterator[Batch]:
        samples = self.samples
        for start in range(0, len(self), size):
            rows = self.rows[start : start + size]
            filler = self.rows.take(range(size - len(rows) if full else 0), mode="wrap")
            feed, origins = samples.prepare(np.concatenate([rows, filler]))
            labels: Any = None if samples.labels is None else samples.labels[rows]
            yield Batch(
                as_taken(feed, samples.batch_axes),
                labels if samples.annotations is None else [samples.annotations[row] for row in rows],
                len(rows),
                origins and origins[: len(rows)],
                None if samples.groups is None else samples.groups[rows],
                [samples.place(row) for row in rows.tolist()],
            )
