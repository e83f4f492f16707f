"""A score for a pair of texts, of which only the order within a query counts."""

from functools import cached_property
from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.records import Prediction, TaskMetric
from harness.tasks.base import Batch, Clues, Judge, Task, as_table
from harness.tasks.counting import CountingJudge
from harness.tasks.logits import activated

DEPTH = 10
TIE = 1e-5  # of the scores' size: FP32's rounding may order these either way


class Rank(Task):
    name = "rank"
    takes_pairs = True
    label_headings = ("relevance", "relevant", "score")

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        def fits(array: Array) -> bool:
            return array.ndim > 0 and array[0].size in (1, 2)

        output = cls.only_output(clues, fits, "a score for each pair", "logit", "score")
        return {"outputs": [output], "activation": clues.activation or "none"}

    def label_shape(self, outputs: Arrays) -> tuple[int, ...]:
        return ()

    def scores(self, outputs: Arrays) -> Array:
        """Before any sigmoid, which would make the largest equal. Two logits are for no and yes."""
        table = as_table(outputs[self.spec.outputs[0]])
        return table[:, 0] if table.shape[1] == 1 else table[:, 1] - table[:, 0]

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        activation = "sigmoid" if self.spec.activation == "softmax" else self.spec.activation
        return [Prediction(score=score) for score in activated(self.scores(outputs), activation).tolist()]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        return f"{prediction.score:.4g}"

    def judge(self) -> OrderJudge:
        return OrderJudge(self)


def top_overlap(expected: Array, found: Array) -> float:
    """The share of the reference's first k that are among the variant's, as a mean over k up to 10."""
    depths = np.arange(1, min(DEPTH, len(expected) - 1) + 1)
    least = np.sort(expected)[::-1][: len(depths)] - TIE * np.abs(expected).max()
    # Where the variant ties, it gets the worse order.
    chosen = expected[np.lexsort((expected, -found))][: len(depths)]
    return float((np.tril(chosen >= least[:, None]).sum(1) / depths).mean())


class _ByQuery(CountingJudge):
    names = ("order kept in each query's top 10", "NDCG at 10")


class OrderJudge(Judge):
    def __init__(self, task: Rank) -> None:
        super().__init__(task)
        self.groups: list[Array] = []
        self.rows: list[Array] = []  # the label, the reference's score and the variant's

    def add(self, batch: Batch, reference: Arrays, output: Arrays) -> Array:
        before, after = self.task.scores(reference), self.task.scores(output)
        labels = np.zeros(len(before)) if batch.labels is None else batch.labels.reshape(-1)
        self.rows.append(np.nan_to_num(np.stack([labels, before, after], 1)))
        if batch.groups is not None:
            self.groups.append(batch.groups)
        vars(self).pop("_by_query", None)
        return np.abs(after - before)

    def _queries(self) -> list[Array]:
        rows = np.concatenate(self.rows)
        if self.groups:
            groups = np.concatenate(self.groups)
            order = np.argsort(groups, kind="stable")
            queries = np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1)
            if 2 * len(queries) <= len(rows):
                return queries
        # Pairs that share no query, as in a test of similarity, are ordered in lists of ten.
        return np.array_split(rows, max(1, len(rows) // DEPTH))

    @cached_property
    def _by_query(self) -> _ByQuery:
        queries, judge = [each for each in self._queries() if len(each) > 1], _ByQuery(self.task)
        graded = [each for each in queries if np.ptp(each[:, 0])]
        judge.labelled = bool(graded)
        if graded:
            from sklearn.metrics import ndcg_score  # slow to import

            for labels, *scores in (each.T for each in graded):
                gains = [np.maximum(labels, 0)]
                judge.add_counts(*(np.array([[ndcg_score(gains, [each], k=DEPTH), 1]]) for each in scores))
        else:
            for _, before, after in (each.T for each in queries):
                judge.add_counts(np.ones((1, 2)), np.array([[top_overlap(before, after), 1]]))
        return judge

    def metric(self) -> TaskMetric | None:
        return self._by_query.metric() if self.rows else None
