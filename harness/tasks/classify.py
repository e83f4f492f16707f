"""One class for each sample."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.core import Array, Arrays, InputError
from harness.records import Parity, Prediction, TaskMetric
from harness.tasks.base import Batch, Clues, Judge, Loss, Task, as_table, is_a_row_each
from harness.tasks.logits import activated, class_logits, classes_last, find_activation, is_clear
from harness.tasks.padding import real_tokens
from harness.tasks.recall import RecallTally

Z_95 = 1.96
CLASSES_SHOWN = 3
NOT_LOGITS = ("pooler_output",)


class Classify(Task):
    name = "classify"
    kind = "logits"

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        def fits(array: Array) -> bool:
            return is_a_row_each(array) and not any(array is clues.outputs.get(name) for name in NOT_LOGITS)

        def is_as_wide_as_the_classes(array: Array) -> bool:
            return fits(array) and max(array[:1].size, 2) == len(clues.classes or ())

        named = (
            any(map(is_as_wide_as_the_classes, clues.outputs.values()))
            and "logits" not in clues.kinds.values()
        )
        what = "one row of class logits for each sample"
        output = cls.only_output(clues, is_as_wide_as_the_classes if named else fits, what, "logit", "prob")
        activation = find_activation(clues, lambda outputs: as_table(outputs[output]), "softmax")
        return {"outputs": [output], "activation": activation}

    def class_count(self, outputs: Arrays, labels: Array | None) -> int:
        return max(outputs[self.spec.outputs[0]][0].size, 2)

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        shares = activated(as_table(outputs[self.spec.outputs[0]]), self.spec.activation)
        shares = np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares
        if (classes := self.spec.classes) and len(classes) != shares.shape[1]:
            raise InputError(
                f"there are {len(classes)} class names for {shares.shape[1]} logits; give --classes"
            )
        best = shares.argmax(1).tolist()
        return [
            Prediction(index=index, label=self.class_name(index), probabilities=row)
            for index, row in zip(best, shares.tolist(), strict=True)
        ]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        shares = prediction.probabilities or []
        likeliest = np.argsort(np.negative(shares), kind="stable")[:CLASSES_SHOWN]
        return ", ".join(f"{classes[index] if classes else index} {shares[index]:.1%}" for index in likeliest)

    def judge(self) -> ClassJudge:
        return ClassJudge(self)


class ClassJudge(Judge):
    """It also takes logits for each token or pixel."""

    recall: RecallTally

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.positions = self.agreed = self.class_count = 0
        # For each sample: the positions that count, and those that the reference and the variant get right.
        self.by_label: list[Array] = []
        self.by_clear_answer: list[Array] = []
        self.predicted: Counter[int] = Counter()
        self.recall = RecallTally()

    def add(self, batch: Batch, reference: Arrays, output: Arrays) -> Array:
        spec, mask = self.task.spec, real_tokens(batch.feed)
        labels = (
            batch.labels if isinstance(batch.labels, np.ndarray) and batch.labels.dtype.kind == "i" else None
        )
        tokens = None if mask is None else mask.shape[1]
        scores = (np.nan_to_num(np.atleast_1d(each[spec.outputs[0]])) for each in (reference, output))
        before, after = (class_logits(classes_last(each, labels, tokens), spec.activation) for each in scores)
        expected, found = before.argmax(-1), after.argmax(-1)
        real = mask if mask is not None and mask.shape == expected.shape else np.ones(expected.shape, bool)
        self.class_count = before.shape[-1]
        self.positions += int(real.sum())
        self.agreed += int((real & (expected == found)).sum())
        if labels is not None and labels.size == expected.size:
            truth, kept = labels.reshape(expected.shape), self.by_label
            scored = real & (truth >= 0) & (truth < self.class_count) & (truth != spec.ignore_label)
            self.predicted.update(dict(zip(*np.unique(expected[scored], return_counts=True), strict=True)))
        else:
            truth, kept, scored = expected, self.by_clear_answer, real & is_clear(before)
        counts = [scored, scored & (expected == truth), scored & (found == truth)]
        kept.append(np.stack([each.sum(1) for each in counts], 1))
        self.recall.add(truth, expected, found, scored)
        return (real & (expected != found)).mean(1)

    def metric(self) -> TaskMetric | None:
        labelled = bool(self.predicted)
        if not (kept := self.by_label if labelled else self.by_clear_answer):
            return None
        counts, before, after = np.concatenate(kept).T
        name = "accuracy" if labelled else "top-class agreement on clear samples"
        if not counts.any():
            name, counts, before, after = (
                "top-class agreement",
                *np.array([[self.positions]] * 2 + [[self.agreed]]),
            )
        total, changes = counts.sum(), after - before
        # One made-up disagreement keeps the interval open where none was seen (Agresti and Min).
        reach = Z_95 * math.sqrt(np.square(changes - counts * changes.sum() / total).sum() + 1) / total
        reference, value = before.sum() / total, after.sum() / total
        return TaskMetric(
            name=name,
            reference=reference,
            value=value,
            low=value - reach,
            high=value + reach,
            labelled=labelled,
        )

    def losses(self) -> Iterator[Loss]:
        if self.predicted:
            yield from super().losses()
        elif any(counts.any() for counts in self.by_clear_answer) and (metric := self.metric()):
            fact = f"{self.task.spec.outputs[0]} keeps the top class on {metric.value:.1%} of clear samples"
            yield Loss(fact, 1 - metric.value)

    def add_figures(self, parity: Parity) -> None:
        if self.positions:
            agreements = [self.agreed / self.positions, parity.top1_agreement]
            parity.top1_agreement = min(each for each in agreements if each is not None)
        if self.predicted and parity.accuracy is None and (metric := self.metric()):
            low, high = (metric.low, metric.high) if parity.max_abs_error else (metric.value, metric.value)
            parity.accuracy, parity.accuracy_change = metric.value, metric.value - metric.reference
            parity.accuracy_change_low, parity.accuracy_change_high = (
                low - metric.reference,
                high - metric.reference,
            )

    def guessing(self) -> str | None:
        """Where the reference does hardly better than chance, overall and class by class."""
        if not self.predicted:
            return None
        classes, counts, right = self.recall.of_reference()
        total = counts.sum()
        shares, accuracy = np.array([self.predicted[label] for label in classes]) / total, right.sum() / total
        chance = float(counts @ shares / total) if len(classes) > 1 else 1 / self.class_count
        if _beats(accuracy, chance, math.sqrt(chance * (1 - chance) / total)):
            return None
        # With a rare class, a useful model can be right less often than one that never names it.
        spread = math.sqrt((shares * (1 - shares) / counts).sum()) / len(classes)
        if len(classes) > 1 and _beats((right / counts).mean(), shares.mean(), spread):
            return None
        return f"accuracy is {accuracy:.1%}, near chance ({chance:.1%})"


def _beats(score: float, chance: float, spread: float) -> bool:
    gain, room = score - chance, 1 - chance
    return gain >= 0.1 * room and gain >= min(2.5 * spread, 0.4 * room)
