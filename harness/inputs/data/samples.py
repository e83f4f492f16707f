"""Samples, and a split of them."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from harness.core import Array, Arrays


def digest(*parts: Any) -> bytes:
    hasher = hashlib.blake2b(digest_size=16)
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).tobytes())
    return hasher.digest()


@dataclass(kw_only=True)
class Samples:
    """One reading of a data source, as a model's inputs."""

    source: str
    labels: Array | None = None
    classes: list[str] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, rows: Array) -> Arrays:
        raise NotImplementedError

    def identities(self) -> list[bytes]:
        """A digest of each sample. This reads every one, so it also finds a bad one."""
        raise NotImplementedError

    def place(self, row: int) -> str:
        """Where a person finds this sample."""
        return f"{self.source}, sample {row + 1}"


@dataclass(frozen=True)
class Batch:
    feed: Arrays
    labels: Array | None
    count: int  # the rows past this only fill the batch

    def own_rows(self, arrays: Arrays) -> Arrays:
        size = (len(next(iter(self.feed.values()))),)
        return {name: a[: self.count] if a.shape[:1] == size else a for name, a in arrays.items()}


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

    def first(self, count: int) -> "Split":
        return Split(self.samples, self.rows[:count], f"{self.hash}:{min(count, len(self))}")

    def take(self, count: int) -> Arrays:
        """Exactly this many samples, repeated where there are too few."""
        return self.samples.read(np.resize(self.rows, count))

    def batches(self, size: int, full: bool = False) -> Iterator[Batch]:
        for start in range(0, len(self), size):
            rows = self.rows[start : start + size]
            labels = None if self.samples.labels is None else self.samples.labels[rows]
            filler = np.resize(self.rows, size - len(rows) if full else 0)
            yield Batch(self.samples.read(np.concatenate([rows, filler])), labels, len(rows))
