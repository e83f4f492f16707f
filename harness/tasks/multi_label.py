"""A yes or no for each of several labels."""

from typing import Any

import numpy as np
from scipy.special import expit

from harness.core import Array, Arrays
from harness.records import Prediction
from harness.tasks.base import Batch, Clues, Task, as_table, is_a_row_each
from harness.tasks.counting import CountingJudge, f1_counts
from harness.tasks.logits import CLEAR_LEAD, activated, find_activation
from harness.tasks.recall import RecallTally

CLEAR_FROM_HALF = float(expit(CLEAR_LEAD)) - 0.5


class MultiLabel(Task):
    name = "multi-label"

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        output = cls.only_output(clues, is_a_row_each, "a score for each label", "logit", "prob")
        activation = find_activation(clues, lambda outputs: as_table(outputs[output]), "sigmoid")
        return {"outputs": [output], "activation": activation}

    def label_shape(self, outputs: Arrays) -> tuple[int, ...]:
        return self.probabilities(outputs).shape[1:]

    def probabilities(self, outputs: Arrays) -> Array:
        return activated(as_table(outputs[self.spec.outputs[0]]), self.spec.activation)

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        return [
            Prediction(
                labels=[*map(self.class_name, np.flatnonzero(row > 0.5).tolist())], probabilities=row.tolist()
            )
            for row in self.probabilities(outputs)
        ]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        shares = [share for share in prediction.probabilities or () if share > 0.5]
        chosen = zip(prediction.labels or (), shares, strict=True)
        return ", ".join(f"{label} {share:.1%}" for label, share in chosen) or "no label"

    def judge(self) -> DecisionJudge:
        return DecisionJudge(self)


class DecisionJudge(CountingJudge):
    names = ("F1 against the reference's decisions", "F1")
    recall: RecallTally

    def __init__(self, task: MultiLabel) -> None:
        super().__init__(task)
        self.recall = RecallTally()

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        before = self.task.probabilities(reference)
        expected, found = before > 0.5, self.task.probabilities(output) > 0.5
        if batch.labels is None:
            truth, judged = expected, np.abs(before - 0.5) >= CLEAR_FROM_HALF
        else:
            truth, judged = as_table(batch.labels) > 0.5, np.ones_like(expected)
        labels = np.broadcast_to(np.arange(truth.shape[1]), truth.shape)
        self.recall.add(labels, np.where(expected, labels, -1), np.where(found, labels, -1), truth & judged)
        return f1_counts(truth & judged, expected & judged), f1_counts(truth & judged, found & judged)

    def has_evidence(self, counts: Array) -> bool:
        return True  # where neither side gives any label, they agree
