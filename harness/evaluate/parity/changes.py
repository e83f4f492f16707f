"""The few samples whose answers change most."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from harness.core import Array, Arrays
from harness.records import SampleChange
from harness.tasks.base import Batch, Task
from harness.tasks.channels import decibels
from harness.tasks.padding import real_tokens
from harness.tasks.regress import some_values

SAMPLES_SHOWN = 3
LONGEST_ANSWER = 160  # characters


class _Change(NamedTuple):
    move: float  # of its answer
    noise_share: float
    sample: Batch
    reference: Arrays
    output: Arrays


def _one_row(arrays: Arrays, row: int, count: int) -> Arrays:
    return {
        name: (a[row : row + 1] if a.shape[:1] == (count,) and count > 1 else a).copy()
        for name, a in arrays.items()
    }


def _noise_shares(batch: Batch, reference: Arrays, output: Arrays, names: Any) -> Array:
    sums, mask = np.zeros((2, batch.count)), real_tokens(batch.feed)
    for before, after in ((reference[name], output[name]) for name in names):
        if before.dtype.kind == "f" and before.shape == after.shape and before.shape[:1] == (batch.count,):
            parts = np.nan_to_num(np.stack([before, after - before]).astype(np.float64), posinf=0, neginf=0)
            if mask is not None and before.shape[:2] == mask.shape:
                parts[:, ~mask] = 0
            sums += np.square(parts).reshape(2, batch.count, -1).sum(2)
    return sums[1] / np.maximum(sums[0], 1e-300)


class LargestChanges:
    def __init__(self, task: Task | None) -> None:
        self.task, self.kept = task, list[_Change]()

    def add(self, batch: Batch, reference: Arrays, output: Arrays, moves: Array | None) -> None:
        if not batch.places:
            return
        with np.errstate(invalid="ignore"):
            shares = _noise_shares(
                batch, reference, output, self.task.spec.outputs if self.task else reference
            )
        moves = shares if moves is None else np.nan_to_num(moves)
        for row in np.lexsort((-shares, -moves))[:SAMPLES_SHOWN].tolist():
            least = self.kept[-1][:2] if len(self.kept) == SAMPLES_SHOWN else (0, 0)
            if (moves[row], shares[row]) > least:
                feed, *outputs = (
                    _one_row(each, row, batch.count) for each in (batch.feed, reference, output)
                )
                origins, places = batch.origins and [batch.origins[row]], [batch.places[row]]
                sample = replace(batch, feed=feed, labels=None, count=1, origins=origins, places=places)
                self.kept.append(_Change(moves[row], shares[row], sample, *outputs))
                self.kept = sorted(self.kept, key=lambda change: change[:2], reverse=True)[:SAMPLES_SHOWN]

    def _answer(self, sample: Batch, outputs: Arrays) -> str:
        if self.task:
            text = self.task.summary(self.task.predictions(outputs, sample)[0], self.task.spec.classes)
        else:
            numbers = [array for array in outputs.values() if array.dtype.kind == "f"]
            text = some_values(numbers[0].reshape(-1).tolist()) if numbers else ""
        return text if len(text) <= LONGEST_ANSWER else f"{text[:LONGEST_ANSWER]}…"

    def largest(self) -> list[SampleChange]:
        return [
            SampleChange(
                place=change.sample.places[0],
                reference=self._answer(change.sample, change.reference),
                answer=self._answer(change.sample, change.output),
                sqnr_db=decibels(1, change.noise_share),
            )
            for change in self.kept
        ]
