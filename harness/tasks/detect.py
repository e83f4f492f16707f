"""Boxes around objects, each with a class and a score."""

from typing import Any

import numpy as np

from harness.core import Array, Arrays, InputError
from harness.records import Box, Prediction, TaskMetric
from harness.tasks.base import Batch, Clues, Task
from harness.tasks.boxes import Detections, corners, matches, without_overlaps
from harness.tasks.counting import CountingJudge
from harness.tasks.logits import activated, find_activation
from harness.tasks.mean_precision import PrecisionTally
from harness.tasks.preprocessing.pictures import Frame
from harness.tasks.segment import input_size

# Logits and relative boxes for each query; a picture's own boxes, scores and labels; and YOLO's three.
QUERIES, LISTS = "queries", "lists"
YOLO, YOLO_WITH_OBJECTNESS, YOLO_FINAL = "yolo", "yolo with objectness", "yolo, suppressed"
LEAST_SCORE, MOST_CANDIDATES, MOST_BOXES, MOST_IOU = 0.001, 3000, 100, 0.7
MATCHING_IOU = 0.5
FINDS_SOMETHING, TIED = 0.05, 1e-5
CLEAR_MARGIN = 0.1  # from the score at which a box is shown
RELATIVE_UP_TO = 2  # boxes that all end by this are shares of the picture


def _named(outputs: Arrays, *words: str) -> str | None:
    return next((name for word in words for name in outputs if word in name.lower()), None)


def _anchors_first(array: Array, count: int | None) -> Array:
    """A head has more anchors than channels, unless the count of classes says otherwise."""
    fitting = [axis for axis in (1, 2) if count and array.shape[axis] in (4 + count, 5 + count)]
    channels_first = fitting == [1] if len(fitting) == 1 else array.shape[1] < array.shape[2]
    return array.swapaxes(1, 2) if channels_first else array


class Detect(Task):
    name = "detect"

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        outputs = clues.outputs
        boxes, scores = _named(outputs, "box"), _named(outputs, "score", "conf")
        if boxes and scores and (labels := _named(outputs, "label", "class")) not in (None, scores):
            names = dict(zip(clues.class_numbers or (), clues.classes or (), strict=False))
            by_number = [names.get(number, str(number)) for number in range(max(names, default=-1) + 1)]
            return {
                "outputs": [boxes, scores, labels],
                "layout": LISTS,
                "classes": by_number or clues.classes,
            }
        if boxes and (logits := _named(outputs, "logit")):
            is_one_each = outputs[logits].shape[-1] == len(clues.classes or ())
            activation = clues.activation or ("sigmoid" if is_one_each else "softmax")
            return {"outputs": [boxes, logits], "layout": QUERIES, "activation": activation}
        return cls._fit_yolo(clues)

    @classmethod
    def _fit_yolo(cls, clues: Clues) -> dict[str, Any]:
        what = "boxes with scores and labels, or a head in YOLO's layout"
        output = cls.only_output(
            clues, lambda a: a.ndim == 3 and min(a.shape[1:]) > 4, what, "output_0", "pred"
        )
        count = len(clues.classes) if clues.classes else None
        head = _anchors_first(clues.outputs[output], count)
        width, channels_last = head.shape[2], head is clues.outputs[output]
        if channels_last and width == 6 and (head[..., 5] == head[..., 5].round()).all():
            return {"outputs": [output], "layout": YOLO_FINAL}
        if count and width not in (4 + count, 5 + count):
            raise InputError(
                f"{output} has {width} channels, and {count} classes need 4 or 5 more; give --classes"
            )
        if not count and channels_last and width > 5:
            raise InputError(
                f"{output} could score {width - 4} classes, or objectness and {width - 5}; give --classes"
            )
        activation = find_activation(clues, lambda o: _anchors_first(o[output], count)[..., 4:], "sigmoid")
        layout = YOLO_WITH_OBJECTNESS if count and width == 5 + count else YOLO
        return {"outputs": [output], "layout": layout, "activation": activation}

    def class_count(self, outputs: Arrays, labels: Array | None) -> int | None:
        scores = outputs[self.spec.outputs[-1]]
        if self.spec.layout == QUERIES:
            return int(scores.shape[-1]) - (self.spec.activation == "softmax")
        if self.spec.layout in (LISTS, YOLO_FINAL):
            return None
        return len(self.spec.classes or ()) or int(_anchors_first(scores, None).shape[2]) - 4

    @property
    def threshold(self) -> float:
        """The score from which a box is shown, as each family's own tools have it."""
        return 0.5 if self.spec.layout in (QUERIES, LISTS) else 0.25

    def _listed(self, outputs: Arrays, row: int) -> Detections:
        boxes, scores, labels = (np.nan_to_num(outputs[name]) for name in self.spec.outputs)
        if boxes.ndim == 3:
            boxes, scores, labels = boxes[row], scores[row], labels[row]
        return Detections(boxes.astype(np.float64), scores.astype(np.float64), labels.astype(int))

    def _from_queries(self, outputs: Arrays, row: int, frame: Frame) -> Detections:
        boxes, logits = (np.nan_to_num(outputs[name][row]) for name in self.spec.outputs)
        boxes = corners(boxes.astype(np.float64)) * np.tile(frame.seen, 2)
        shares = activated(logits, self.spec.activation)
        if self.spec.activation == "softmax":  # the last class is "nothing"
            return Detections(boxes, shares[:, :-1].max(1), shares[:, :-1].argmax(1))
        queries, classes = np.nonzero(shares >= LEAST_SCORE)
        return Detections(boxes[queries], shares[queries, classes], classes)

    def _from_yolo(self, outputs: Arrays, row: int, frame: Frame) -> Detections:
        array, count = outputs[self.spec.outputs[0]], len(self.spec.classes or ())
        head = np.nan_to_num(
            array[row] if self.spec.layout == YOLO_FINAL else _anchors_first(array, count)[row]
        )
        boxes = head[:, :4].astype(np.float64)
        boxes *= np.tile(frame.seen, 2) if boxes.max() <= RELATIVE_UP_TO else 1
        if self.spec.layout == YOLO_FINAL:
            return Detections(boxes, head[:, 4].astype(np.float64), head[:, 5].round().astype(int))
        shares = activated(head[:, 4:], self.spec.activation)
        shares = shares[:, :1] * shares[:, 1:] if self.spec.layout == YOLO_WITH_OBJECTNESS else shares
        found = Detections(corners(boxes), shares.max(1), shares.argmax(1))
        return without_overlaps(
            found[found.scores >= LEAST_SCORE].best(MOST_CANDIDATES), MOST_IOU, MOST_BOXES
        )

    def frames(self, batch: Batch) -> list[Frame]:
        size = input_size(batch.feed)
        return list(batch.origins or [Frame.whole(size, size)] * batch.count)

    def detections(self, outputs: Arrays, batch: Batch) -> list[Detections]:
        """In each picture's own pixels, with the best first."""
        found = []
        for row, frame in enumerate(self.frames(batch)):
            if self.spec.layout == LISTS:
                each = self._listed(outputs, row)
            else:
                each = (self._from_queries if self.spec.layout == QUERIES else self._from_yolo)(
                    outputs, row, frame
                )
            boxes = frame.to_picture(each.boxes)
            if self.spec.layout not in (LISTS, QUERIES):  # as YOLO's own tools do
                boxes = boxes.clip(0, np.tile(frame.size, 2))
            found.append(Detections(boxes, each.scores, each.classes).best(MOST_BOXES))
        return found

    def _answering_queries(self, reference: Arrays, output: Arrays) -> tuple[Arrays, Arrays]:
        """A query that finds nothing has no trained box. Each picture's best is kept whatever its score."""
        boxes, logits = self.spec.outputs
        if any(reference[name].shape != output[name].shape for name in (boxes, logits)):
            return reference, output
        objects = slice(-1 if self.spec.activation == "softmax" else None)
        shares = [
            activated(np.nan_to_num(each[logits]), self.spec.activation) for each in (reference, output)
        ]
        scores = np.maximum(*shares)[..., objects].max(-1)
        kept = scores >= np.minimum(FINDS_SOMETHING, scores.max(-1, keepdims=True))
        kept |= ~np.isfinite(output[boxes]).all(-1)
        return reference | {boxes: reference[boxes][kept]}, output | {boxes: output[boxes][kept]}

    def _unmatched(self, scores: Array, matched: Array) -> Array:
        """Rounding decides whether a list's last box makes the cut. That is no fault in a weak one."""
        at_the_cut = scores <= min(scores.min(initial=1) + TIED, self.threshold - CLEAR_MARGIN)
        return np.delete(scores * ~at_the_cut, matched)

    def paired(self, reference: Arrays, output: Arrays) -> tuple[Arrays, Arrays]:
        """Lists differ in length and order. A box that one side lacks has a score of zero there."""
        names = self.spec.outputs
        if self.spec.layout == QUERIES:
            return self._answering_queries(reference, output)
        if self.spec.layout != LISTS or reference[names[0]].ndim != 2:
            return reference, output
        if not all(np.isfinite(output[name]).all() for name in names):  # which is a fault of its own
            return reference, output
        before, after = self._listed(reference, 0), self._listed(output, 0)
        rows, columns = matches(before, after, MATCHING_IOU)
        lost, added = self._unmatched(before.scores, rows), self._unmatched(after.scores, columns)

        def matched(outputs: Arrays, chosen: Array, count: int, *unmatched: Array) -> Arrays:
            own = {name: a[chosen] if a.shape[:1] == (count,) else a for name, a in outputs.items()}
            return own | {names[1]: np.concatenate([own[names[1]], *unmatched])}

        return (
            matched(reference, rows, len(before.scores), lost, 0 * added),
            matched(output, columns, len(after.scores), 0 * lost, added),
        )

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        found = []
        for each in self.detections(outputs, batch):
            shown = each[each.scores > self.threshold]
            rows = zip(shown.boxes.tolist(), shown.scores.tolist(), shown.classes.tolist(), strict=True)
            boxes = [
                Box(label=self.class_name(index), index=index, score=score, box=box)
                for box, score, index in rows
            ]
            found.append(Prediction(boxes=boxes))
        return found

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        boxes = prediction.boxes or ()
        return ", ".join(f"{b.label} {b.score:.0%} at {[*map(round, b.box)]}" for b in boxes) or "no object"

    def judge(self) -> BoxJudge:
        return BoxJudge(self)


class BoxJudge(CountingJudge):
    """Without labels, each side's clear boxes have to be found on the other."""

    names = ("matched boxes", "mean average precision")

    def __init__(self, task: Detect) -> None:
        super().__init__(task)
        self.precision = PrecisionTally()

    def _matched(self, before: Detections, after: Detections) -> list[int]:
        sides = [each[each.scores > self.task.threshold - CLEAR_MARGIN] for each in (before, after)]
        clear = [each.scores > self.task.threshold + CLEAR_MARGIN for each in sides]
        rows, columns = matches(sides[0], sides[1], MATCHING_IOU)
        return [clear[0][rows].sum() + clear[1][columns].sum(), clear[0].sum() + clear[1].sum()]

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        expected, found = self.task.detections(reference, batch), self.task.detections(output, batch)
        if batch.labels is not None:
            for truth, frame, *answers in zip(
                batch.labels, self.task.frames(batch), expected, found, strict=True
            ):
                self.precision.add(truth, frame.size, answers)
        counts = np.array(list(map(self._matched, expected, found, strict=True)))
        return counts[:, [1, 1]], counts

    def metric(self) -> TaskMetric | None:
        return self.precision.metric(self.names[1]) if self.labelled else super().metric()
