"""A class for each pixel."""

from typing import Any

import numpy as np

from harness.core import Array, Arrays
from harness.records import Prediction
from harness.tasks.base import Batch, Clues, Task
from harness.tasks.counting import CountingJudge
from harness.tasks.logits import class_logits, find_activation, is_clear
from harness.tasks.preprocessing.pictures import Frame

UNSEEN = -1
CLASSES_SHOWN = 4
BAND_VALUES = 2**21  # of enlarged logits at a time
CHANNELS_FIRST, CHANNELS_LAST = "classes first", "classes last"


def _with_classes_last(scores: Array, layout: str | None) -> Array:
    if scores.ndim == 3:
        return scores[..., None]
    return scores if layout == CHANNELS_LAST else np.moveaxis(scores, 1, -1)


def input_size(feed: Arrays) -> tuple[int, int]:
    """Its width and height."""
    shape = max((array.shape for array in feed.values()), key=len)
    return (shape[2], shape[1]) if len(shape) == 4 and shape[3] <= 4 < shape[1] else (shape[-1], shape[-2])


def _neighbours(frame: Frame, axis: int, padded: int, cells: int) -> tuple[Array, Array, Array, Array]:
    """For each of the picture's pixels: the two logits around it, the second's weight, and if it was seen."""
    in_input = (np.arange(frame.size[axis]) + 0.5) * frame.scaled[axis] / frame.size[axis] - frame.corner[
        axis
    ]
    at = np.clip(in_input * cells / padded - 0.5, 0, cells - 1)
    before, seen = at.astype(int), (in_input >= 0) & (in_input <= frame.seen[axis])
    return before, np.minimum(before + 1, cells - 1), (at - before).astype(np.float32), seen


def enlarged_classes(logits: Array, frame: Frame, padded: tuple[int, int]) -> Array:
    """The class of each of the picture's own pixels, from bilinearly scaled logits."""
    left, right, across, seen_columns = _neighbours(frame, 0, padded[0], logits.shape[1])
    above, below, down, seen_rows = _neighbours(frame, 1, padded[1], logits.shape[0])
    mask = np.empty(frame.size[::-1], np.int32)
    step = max(1, BAND_VALUES // (max(mask.shape[1], logits.shape[1]) * logits.shape[2]))
    for band in (slice(start, start + step) for start in range(0, len(mask), step)):
        rows = logits[above[band]] + down[band, None, None] * (logits[below[band]] - logits[above[band]])
        mask[band] = (rows[:, left] + across[:, None] * (rows[:, right] - rows[:, left])).argmax(-1)
    return np.where(seen_rows[:, None] & seen_columns, mask, UNSEEN)


class Segment(Task):
    name = "segment"
    kind = "logits"
    label_headings = ("mask", "annotation")

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        rank = 4 if any(array.ndim == 4 for array in clues.outputs.values()) else 3
        output = cls.only_output(
            clues, lambda array: array.ndim == rank, "logits for each pixel", "logit", "out"
        )
        shape, size = clues.outputs[output].shape, input_size(clues.feed)[::-1]
        size = size if clues.labels is None else clues.labels.shape[-2:]
        layout = CHANNELS_LAST if shape[1:3] == size != shape[2:] else CHANNELS_FIRST
        activation = find_activation(
            clues, lambda outputs: _with_classes_last(outputs[output], layout), "softmax"
        )
        return {
            "outputs": [output],
            "activation": activation,
            "layout": layout,
            "ignore_label": clues.ignore_label,
        }

    def logits(self, outputs: Arrays) -> Array:
        scores = _with_classes_last(outputs[self.spec.outputs[0]], self.spec.layout)
        return class_logits(np.nan_to_num(scores), self.spec.activation)

    def class_count(self, outputs: Arrays, labels: Array | None) -> int:
        return self.logits(outputs).shape[-1]

    def mask(self, logits: Array, batch: Batch, row: int, size: tuple[int, int] | None = None) -> Array:
        """Of the picture's own size, or else of this one."""
        padded = input_size(batch.feed)
        frame = batch.origins[row] if batch.origins else Frame.whole(padded, padded)
        return enlarged_classes(
            logits, Frame(size or frame.size, frame.scaled, frame.corner, frame.seen), padded
        )

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        masks = (self.mask(logits, batch, row) for row, logits in enumerate(self.logits(outputs)))
        return [Prediction.model_construct(mask=mask.tolist()) for mask in masks]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        mask = np.array(prediction.mask)
        shares = np.bincount(mask[mask != UNSEEN]) / mask.size
        largest = [index for index in np.argsort(-shares, kind="stable")[:CLASSES_SHOWN] if shares[index]]
        return ", ".join(f"{classes[index] if classes else index} {shares[index]:.1%}" for index in largest)

    def judge(self) -> OverlapJudge:
        return OverlapJudge(self)


def _overlaps(truth: Array, found: Array, count: int) -> Array:
    """Each class's intersection, its union, and its true pixels."""
    true, both = np.bincount(truth, minlength=count), np.bincount(truth[truth == found], minlength=count)
    return np.concatenate([both, true + np.bincount(found, minlength=count) - both, true])


class OverlapJudge(CountingJudge):
    names = ("mean IoU with the reference's masks", "mean IoU")

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        rows = []
        for row, pair in enumerate(zip(self.task.logits(reference), self.task.logits(output), strict=True)):
            count = pair[0].shape[-1]
            if batch.labels is None:
                masks = [logits.argmax(-1) for logits in pair]
                truth, judged = masks[0], is_clear(pair[0])
            else:
                height, width = np.shape(batch.labels[row])[-2:]
                truth = np.reshape(batch.labels[row], (height, width)).astype(int)
                masks = [self.task.mask(logits, batch, row, (width, height)) for logits in pair]
                judged = (truth >= 0) & (truth < count) & (truth != self.task.spec.ignore_label)
                judged &= masks[0] != UNSEEN
            rows.append([_overlaps(truth[judged], mask[judged], count) for mask in masks])
        counts: Array = np.array(rows)
        return counts[:, 0], counts[:, 1]

    def figure(self, counts: Array) -> float:
        both, either, _ = counts.reshape(3, -1)
        present = either > 0
        if self.task.spec.ignore_label in range(len(present)):
            present[self.task.spec.ignore_label] = False
        return float((both[present] / either[present]).mean()) if present.any() else 1.0

    def is_useless(self, figure: float) -> bool:
        """No better than giving every pixel the commonest class."""
        true = self.folds.sum(0)[0].reshape(3, -1)[2]
        return bool(np.count_nonzero(true) > 1 and figure <= true.max() / true.sum() / np.count_nonzero(true))
