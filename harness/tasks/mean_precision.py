"""COCO's mean average precision, over IoU from 0.5 to 0.95, for the reference and a variant.

COCO's own tools hold every box, and match them again for each fold. Here a picture is matched as it comes.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from harness.core import Array
from harness.records import TaskMetric
from harness.tasks.boxes import Detections, TrueBoxes, iou, share_inside
from harness.tasks.counting import paired_metric

FOLDS = 10
LEAST_IOUS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
WRONG, RIGHT, IN_A_CROWD = range(3)
JUDGED_BOX = np.dtype([("score", "f4"), ("class", "i4"), ("fold", "u1"), ("outcomes", "u1", len(LEAST_IOUS))])


def _outcomes(found: Detections, truth: TrueBoxes) -> Array:
    """For each box, at each least IoU. The best score chooses first among the true boxes."""
    same_class, is_crowd = found.classes[:, None] == truth.classes, truth.crowds.astype(bool)
    inside = (share_inside(found.boxes, truth.boxes) * (same_class & is_crowd)).max(1, initial=0)
    outcomes = np.where(inside[:, None] >= LEAST_IOUS, IN_A_CROWD, WRONG)
    overlaps = iou(found.boxes, truth.boxes) * (same_class & ~is_crowd)
    is_free = np.ones((len(LEAST_IOUS), len(truth.boxes)), bool)
    for box in np.flatnonzero((overlaps >= LEAST_IOUS[0]).any(1)):
        offered = overlaps[box] * is_free
        is_right = offered.max(1) >= LEAST_IOUS
        outcomes[box, is_right] = RIGHT
        is_free[is_right, offered.argmax(1)[is_right]] = False
    return outcomes


def _average_precision(outcomes: Array, true_boxes: int) -> float:
    """Of one class's boxes, with the best score first."""
    total = 0.0
    for column in outcomes.T:
        ranks = 1 + np.flatnonzero(column[column != IN_A_CROWD] == RIGHT)
        found = 1 + np.arange(len(ranks))
        best_from_here = np.maximum.accumulate((found / ranks)[::-1])[::-1]
        total += np.append(best_from_here, 0)[np.searchsorted(found / true_boxes, RECALLS)].mean()
    return total / len(LEAST_IOUS)


class PrecisionTally:
    def __init__(self) -> None:
        self.pictures = 0
        self.true_boxes = Counter[tuple[int, int]]()  # by class and fold
        self.sides = bytearray(), bytearray()

    def add(self, truth: TrueBoxes, size: tuple[int, int], answers: Sequence[Detections]) -> None:
        boxes = truth.boxes * np.tile(size, 2) if truth.relative else truth.boxes
        truth, fold = TrueBoxes(boxes, truth.classes, truth.crowds), self.pictures % FOLDS
        self.pictures += 1
        self.true_boxes.update((number, fold) for number in truth.classes[truth.crowds == 0].tolist())
        for side, found in zip(self.sides, answers, strict=True):
            judged = np.empty(len(found.scores), JUDGED_BOX)
            judged["score"], judged["class"], judged["fold"] = found.scores, found.classes, fold
            judged["outcomes"] = _outcomes(found, truth)
            side.extend(judged.tobytes())

    def _figures(self, judged: Array) -> list[float]:
        """On every picture, and then without each fold."""
        folds = range(min(FOLDS, self.pictures))
        precisions: dict[int, list[float]] = {left_out: [] for left_out in (FOLDS, *folds)}
        for number in sorted({number for number, _ in self.true_boxes}):
            own = judged[judged["class"] == number]
            own = own[np.argsort(-own["score"], kind="stable")]
            for left_out, found in precisions.items():
                if count := sum(self.true_boxes[number, fold] for fold in folds if fold != left_out):
                    found.append(_average_precision(own["outcomes"][own["fold"] != left_out], count))
        return [float(np.mean(found or 0)) for found in precisions.values()]

    def metric(self, name: str) -> TaskMetric | None:
        if not self.true_boxes:
            return None
        (reference, *before), (value, *after) = (
            self._figures(np.frombuffer(side, JUDGED_BOX)) for side in self.sides
        )
        return paired_metric(name, reference, value, np.subtract(after, before).tolist(), 0, labelled=True)
