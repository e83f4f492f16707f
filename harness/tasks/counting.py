"""A judge for figures that follow from sums over the samples, with a paired interval."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy.special import stdtrit

from harness.core import Array, Arrays
from harness.records import TaskMetric
from harness.tasks.base import Batch, Judge

FOLDS = 50
USELESS = 0.02  # a share under this could hardly fall


def paired_metric(
    name: str,
    reference: float,
    value: float,
    left_out: Sequence[float],
    least: float,
    most: float = 1,
    **details: bool,
) -> TaskMetric:
    """By the jackknife. `left_out` has the change without each fold, and `least` is what one sample moves.

    That made-up disagreement keeps the interval open where none was seen.
    """
    folds = len(left_out)
    variance = (folds - 1) * float(np.var(left_out)) + least**2
    reach = float(stdtrit(max(folds - 1, 1), 0.975)) * math.sqrt(variance)
    low, high = max(value - reach, 0), min(value + reach, most)
    return TaskMetric(name=name, reference=reference, value=value, low=low, high=high, **details)


def f1_counts(truth: Array, found: Array) -> Array:
    """From samples × decisions: twice the hits, and the positives on both sides."""
    return np.stack([2 * (truth & found).sum(1), truth.sum(1) + found.sum(1)], 1)


class CountingJudge(Judge):
    """The sums are kept in folds, so memory is flat."""

    names: ClassVar[tuple[str, str]]  # of the figure, without labels and with them
    perfect: ClassVar[float] = 1.0
    is_share: ClassVar[bool] = True

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self.samples, self.labelled = 0, False
        self.folds: Any = None  # folds × (the reference, the variant) × counts

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        """For each sample, those of the reference and of the variant.

        They are against the labels, or else against the reference's clear answers.
        """
        raise NotImplementedError

    def figure(self, counts: Array) -> float:
        return float(counts[0] / counts[1]) if counts[1] else self.perfect

    def has_evidence(self, counts: Array) -> bool:
        return bool(counts.any())

    def add(self, batch: Batch, reference: Arrays, output: Arrays) -> Array:
        self.labelled = batch.labels is not None
        return self.add_counts(*self.counts(batch, reference, output))

    def add_counts(self, before: Array, after: Array) -> Array:
        if self.folds is None:
            self.folds = np.zeros((FOLDS, 2, before.shape[1]))
        np.add.at(self.folds, (self.samples + np.arange(len(before))) % FOLDS, np.stack([before, after], 1))
        self.samples += len(before)
        return np.abs(after - before).sum(1) / np.maximum(before.sum(1), 1)

    def metric(self) -> TaskMetric | None:
        if self.folds is None or not self.has_evidence((total := self.folds.sum(0)).sum(0)):
            return None
        others = total - self.folds[: self.samples]
        left_out = [self.figure(after) - self.figure(before) for before, after in others]
        least = 0 if self.is_smooth else 1 / self.samples
        details = {"labelled": self.labelled, "is_share": self.is_share}
        reference, value = map(self.figure, total)
        most = self.perfect or math.inf  # an error has no upper end
        return paired_metric(self.names[self.labelled], reference, value, left_out, least, most, **details)

    def is_useless(self, figure: float) -> bool:
        return figure < USELESS

    def guessing(self) -> str | None:
        metric = self.metric()
        if metric and metric.labelled and self.is_useless(metric.reference):
            return f"{metric.name} is {metric.reference:.1%}"
        return None
