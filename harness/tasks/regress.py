"""Values that are the answer themselves."""

from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.records import Prediction
from harness.tasks.base import Batch, Clues, Task, as_table
from harness.tasks.counting import CountingJudge
from harness.tasks.logits import activated

VALUES_SHOWN = 6
ROUNDING = 1e-3  # of the labels' size. An error below this is taken as this, or rounding would double it


class Regress(Task):
    name = "regress"
    by_channel = True
    label_headings = ("target", "score", "y")

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        def fits_labels(array: Array) -> bool:
            return array.ndim > 0 and clues.labels is not None and array[:1].size == clues.labels[0].size

        fits = fits_labels if any(map(fits_labels, clues.outputs.values())) else lambda array: array.ndim > 0
        output = cls.only_output(clues, fits, "the values", "logit", "pred")
        return {"outputs": [output], "activation": clues.activation or "none"}

    def label_shape(self, outputs: Arrays) -> tuple[int, ...]:
        return outputs[self.spec.outputs[0]].shape[1:]

    def values(self, outputs: Arrays) -> Array:
        return activated(as_table(outputs[self.spec.outputs[0]]), self.spec.activation)

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        return [Prediction(values=row) for row in self.values(outputs).tolist()]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        return some_values(prediction.values or [])

    def judge(self) -> ErrorJudge:
        return ErrorJudge(self)


def some_values(values: list[float]) -> str:
    more = f" … ({len(values):,} values)" if len(values) > VALUES_SHOWN else ""
    return ", ".join(f"{value:.4g}" for value in values[:VALUES_SHOWN]) + more


class ErrorJudge(CountingJudge):
    names = ("mean absolute difference", "mean absolute error")
    perfect, is_share, is_smooth = 0.0, False, True

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        expected, found = self.task.values(reference), self.task.values(output)
        truth = expected if batch.labels is None else as_table(batch.labels)
        known = np.isfinite(expected)

        def sums(values: Array) -> Array:
            parts = np.abs(values - truth), known, np.abs(truth)
            return np.stack([np.where(known, part, 0).sum(1) for part in parts], 1)

        return sums(expected), sums(found)

    def share_lost(self, reference: float, value: float) -> float:
        if not self.labelled:  # each channel's signal to noise judges it
            return 0
        _, count, size = self.folds.sum(0)[0]
        return (value - reference) / max(reference, ROUNDING * size / count, 1e-300)

    def is_useless(self, figure: float) -> bool:
        return False
