"""COCO's mean average precision, over IoU from 0.5 to 0.95, for the reference and a variant."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.core import Array
from harness.records import TaskMetric
from harness.tasks.boxes import Detections, TrueBoxes
from harness.tasks.counting import paired_metric

FOLDS = 10  # each is a whole evaluation


def _entries(boxes: Array, classes: Array, field: str, values: Array, image: int) -> list[dict[str, Any]]:
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    rows = zip(sized, classes.tolist(), values.tolist(), strict=True)
    return [
        {"image_id": image, "bbox": box, "area": box[2] * box[3], "category_id": number, field: value}
        for box, number, value in rows
    ]


def _data_set(entries: list[dict[str, Any]], images: int, classes: set[int]) -> Any:
    from faster_coco_eval import COCO  # slow to import

    return COCO(
        {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": number} for number in sorted(classes)],
            "annotations": [{"id": number, "iscrowd": 0} | entry for number, entry in enumerate(entries, 1)],
        }
    )


def _evaluate(truth: Any, found: Any, images: list[int]) -> float | None:
    from faster_coco_eval import COCOeval_faster

    evaluation = COCOeval_faster(truth, found, "bbox")
    settings = evaluation.params
    settings.imgIds, settings.maxDets = images, [100]
    settings.areaRng, settings.areaRngLbl = [[0, 1e18]], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return float(precision[precision >= 0].mean()) if (precision >= 0).any() else None


class PrecisionTally:
    def __init__(self) -> None:
        self.truths: list[TrueBoxes] = []
        self.answers: list[Sequence[Detections]] = []
        self._metric: tuple[int, TaskMetric | None] = (0, None)

    def add(self, truth: TrueBoxes, size: tuple[int, int], answers: Sequence[Detections]) -> None:
        boxes = truth.boxes * np.tile(size, 2) if truth.relative else truth.boxes
        self.truths.append(TrueBoxes(boxes, truth.classes, truth.crowds))
        self.answers.append(answers)

    def metric(self, name: str) -> TaskMetric | None:
        if self._metric[0] != len(self.truths):
            self._metric = len(self.truths), self._measure(name)
        return self._metric[1]

    def _measure(self, name: str) -> TaskMetric | None:
        count = len(self.truths)
        true = [
            e for n, t in enumerate(self.truths) for e in _entries(t.boxes, t.classes, "iscrowd", t.crowds, n)
        ]
        if not (classes := {entry["category_id"] for entry in true if not entry["iscrowd"]}):
            return None
        truth, folds = _data_set(true, count, classes), min(FOLDS, count)
        parts = [[image for image in range(count) if image % folds != fold] for fold in range(folds)]
        figures = []
        for side in zip(*self.answers, strict=True):
            entries = [
                e for n, d in enumerate(side) for e in _entries(d.boxes, d.classes, "score", d.scores, n)
            ]
            found = _data_set(entries, count, classes)
            figures.append(
                [_evaluate(truth, found, images) or 0 for images in (list(range(count)), *parts) if images]
            )
        (reference, *before), (value, *after) = figures
        return paired_metric(
            name, reference, value, np.subtract(after, before).tolist() or [0], 0, labelled=True
        )
