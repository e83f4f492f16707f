"""One vector for each sample."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.core import Array, Arrays, Budget
from harness.records import Parity, Prediction, TaskMetric
from harness.tasks.base import Batch, Clues, Judge, Loss, Task, as_table, is_a_row_each
from harness.tasks.classify import Z_95
from harness.tasks.padding import real_tokens
from harness.tasks.regress import some_values

NEIGHBOURS = 10
SEARCHED = Budget(2**21, 64, 1000)  # values
TIE = 1e-5  # cosines this close are one to FP32
# One sample's cosine, and the share of neighbours, may lose this many times what the mean cosine may.
WORST_COSINE_FACTOR, NEIGHBOUR_FACTOR = 10, 20


def _unit(vectors: Array) -> Array:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


class Embed(Task):
    """Its layout is for a file that gives a vector for each token: mean or cls, then any `normalize`."""

    name = "embed"
    kind = "embeddings"

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        pooled = [n for n, array in clues.outputs.items() if is_a_row_each(array) and n != "pooler_output"]
        if clues.layout and not pooled:
            output = cls.only_output(clues, lambda array: array.ndim == 3, "a vector for each token", "last")
            return {"outputs": [output], "layout": clues.layout}
        what = "one vector for each sample"
        return {"outputs": [cls.only_output(clues, is_a_row_each, what, "embed", "pooler_output")]}

    def vectors(self, outputs: Arrays, batch: Batch) -> Array:
        values = np.nan_to_num(np.atleast_1d(outputs[self.spec.outputs[0]]), posinf=0, neginf=0)
        mask, steps = real_tokens(batch.feed), (self.spec.layout or "").split(", ")
        if mask is None or values.shape[:2] != mask.shape or values.ndim < 3:
            mask = np.ones(values.shape[:2], bool)
        values = values * mask.reshape(mask.shape + (1,) * (values.ndim - mask.ndim))
        if "mean" in steps:
            values = values.sum(1) / np.maximum(mask.sum(1, keepdims=True), 1)
        elif "cls" in steps:
            values = values[np.arange(len(values)), mask.argmax(1)]
        return _unit(as_table(values)) if "normalize" in steps else as_table(values)

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        return [Prediction(embedding=row) for row in self.vectors(outputs, batch).tolist()]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        return some_values(prediction.embedding or [])

    def judge(self) -> CosineJudge:
        return CosineJudge(self, with_neighbours=True)


class CosineJudge(Judge):
    is_smooth = True

    def __init__(self, task: Embed, with_neighbours: bool = False) -> None:
        super().__init__(task)
        self.with_neighbours = with_neighbours
        self.cosines: list[Array] = []
        self.kept: list[Array] = []  # for each of the first samples, both vectors

    def add(self, batch: Batch, reference: Arrays, output: Arrays) -> Array:
        before, after = (_unit(self.task.vectors(each, batch)) for each in (reference, output))
        self.cosines.append(np.where((before == after).all(1), 1, (before * after).sum(1)))
        if self.with_neighbours and (room := SEARCHED.count(before.shape[1]) - len(self.kept)):
            self.kept += list(np.stack([before[:room], after[:room]], 1))
        return 1 - self.cosines[-1]

    def neighbour_overlap(self) -> float | None:
        """Vectors that all point one way keep their cosines, and may still lose what tells them apart."""
        if (count := min(NEIGHBOURS, len(self.kept) // 4)) < 1:
            return None
        before, after = (vectors @ vectors.T for vectors in np.stack(self.kept, 1))
        for cosines in (before, after):
            np.fill_diagonal(cosines, -np.inf)
        nearest = np.argpartition(-after, count - 1)[:, :count]
        least = -np.partition(-before, count - 1)[:, count - 1 : count]
        return float((np.take_along_axis(before, nearest, 1) >= least - TIE).mean())

    def metric(self) -> TaskMetric | None:
        if not self.cosines:
            return None
        cosines = np.concatenate(self.cosines)
        mean, reach = cosines.mean(), Z_95 * cosines.std() / math.sqrt(len(cosines))
        interval = {"low": mean - reach, "high": min(mean + reach, 1)}
        return TaskMetric(
            name="mean cosine", reference=1, value=mean, labelled=False, is_share=False, **interval
        )

    def losses(self) -> Iterator[Loss]:
        if not self.cosines:
            return
        name, cosines = self.task.spec.outputs[0], np.concatenate(self.cosines)
        drop = max(1 - cosines.mean(), (1 - cosines.min()) / WORST_COSINE_FACTOR)
        fact = f"{name} has a mean cosine of {cosines.mean():.4f}, and {cosines.min():.3f} at worst"
        yield Loss(fact, float(drop))
        if (overlap := self.neighbour_overlap()) is not None:
            yield Loss(
                f"{name} keeps {overlap:.1%} of each sample's nearest", (1 - overlap) / NEIGHBOUR_FACTOR
            )

    def add_figures(self, parity: Parity) -> None:
        if self.cosines:
            cosines = np.concatenate(self.cosines)
            parity.mean_cosine = min(
                float(cosines.mean()), 1 if parity.mean_cosine is None else parity.mean_cosine
            )
            parity.min_cosine = min(
                float(cosines.min()), 1 if parity.min_cosine is None else parity.min_cosine
            )
        if self.with_neighbours:
            parity.neighbour_overlap = self.neighbour_overlap()
