"""Reading an output as class logits."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from harness.core import Array
from harness.core.options import OutputKind
from harness.tasks.recall import RecallTally

CLEAR_LEAD = 1.0
Z_95 = 1.96


def channel_axis(shape: tuple[int, ...], tokens: int | None = None) -> int:
    """Axis 1, as PyTorch has it, unless a 3-D output looks like batch × position × channel."""
    return 2 if len(shape) == 3 and (shape[1] == tokens or shape[1] > shape[2]) else 1


def class_axis(shape: tuple[int, ...], label_shape: tuple[int, ...]) -> int | None:
    """The axis without which an output has the labels' shape. A lone logit per label gets a new last one."""
    if shape[1:] == label_shape[1:]:
        return len(shape)
    likeliest_first = (2, 1) if len(shape) == 3 else (1, len(shape) - 1)
    for axis in likeliest_first:
        rest = shape[1:axis] + shape[axis + 1 :]
        if axis > 0 and (rest == label_shape[1:] or (len(label_shape) == 1 and math.prod(rest) == 1)):
            return axis
    return None


def classes_last(logits: Array, labels: Array | None, tokens: int | None = None) -> Array:
    """samples × positions × classes. A lone logit becomes two, with zero as the other."""
    axis = None if labels is None else class_axis(logits.shape, labels.shape)
    if axis is None:
        axis = channel_axis(logits.shape, tokens)
    moved = logits[..., None] if axis == logits.ndim else np.moveaxis(logits, axis, -1)
    moved = moved.reshape(len(logits), -1, moved.shape[-1])
    return np.concatenate([np.zeros_like(moved), moved], -1) if moved.shape[-1] == 1 else moved


def choose_logits(spare_classes: Mapping[str, int], kinds: Mapping[str, OutputKind | None]) -> str | None:
    """Of the outputs whose shape fits, each with how many more classes it has than the labels need."""

    def likeness(name: str) -> tuple[bool, bool, bool, int]:
        spare = spare_classes[name]
        return kinds[name] == "logits", "logit" in name.lower(), spare >= 0, -abs(spare)

    possible = [name for name in spare_classes if kinds[name] != "embeddings"]
    possible = [name for name in possible if kinds[name] == "logits" or name != "pooler_output"]
    return max(possible, key=likeness, default=None)


class ClassTally:
    """Counts agreement and accuracy, batch by batch."""

    def __init__(self) -> None:
        self.positions = self.agreed = self.clear = self.clear_agreed = 0
        self.class_count = 0
        self.scores: list[Array] = []  # per sample: labelled positions, reference right, variant right
        self.predicted: Counter[int] = Counter()
        self.recall = RecallTally()

    def add(self, reference: Array, output: Array, labels: Array | None, mask: Array | None) -> None:
        tokens = None if mask is None else mask.shape[1]
        reference, output = (classes_last(each, labels, tokens) for each in (reference, output))
        expected, found = reference.argmax(-1), output.argmax(-1)
        real = mask if mask is not None and mask.shape == expected.shape else np.ones(expected.shape, bool)
        best_two = np.partition(reference, -2, axis=-1)
        clear = real & (best_two[..., -1] - best_two[..., -2] >= CLEAR_LEAD)
        self.class_count = reference.shape[-1]
        self.positions += int(real.sum())
        self.agreed += int((real & (expected == found)).sum())
        self.clear += int(clear.sum())
        self.clear_agreed += int((clear & (expected == found)).sum())
        if labels is not None and labels.size == expected.size:
            labels = labels.reshape(expected.shape)
            scored = real & (labels >= 0) & (labels < self.class_count)
            counts = [scored, scored & (expected == labels), scored & (found == labels)]
            self.scores.append(np.stack([each.sum(1) for each in counts], 1))
            self.predicted.update(dict(zip(*np.unique(expected[scored], return_counts=True), strict=True)))
            self.recall.add(labels, expected, found, scored)
        else:
            self.recall.add(expected, expected, found, clear)

    @property
    def has_labels(self) -> bool:
        return bool(self.predicted)

    def accuracies(self) -> tuple[float, float]:
        """The reference's and the variant's."""
        total, reference, variant = np.concatenate(self.scores).sum(0)
        return float(reference / total), float(variant / total)

    def change_reach(self) -> float:
        """Half the width of a paired 95% interval on the change in accuracy."""
        counts, reference, variant = np.concatenate(self.scores).T
        changes = variant - reference
        # One made-up disagreement keeps the interval open where none was seen (Agresti and Min).
        spread = np.square(changes - counts * changes.sum() / counts.sum()).sum() + 1
        return float(Z_95 * math.sqrt(spread) / counts.sum())

    def chance(self) -> float | None:
        """The accuracy of guessing, where the reference does hardly better, overall and class by class."""
        classes, counts, right = self.recall.of_reference()
        total = counts.sum()
        shares = np.array([self.predicted[label] for label in classes]) / total
        guessing = float(counts @ shares / total) if len(classes) > 1 else 1 / self.class_count
        if _beats(self.accuracies()[0], guessing, math.sqrt(guessing * (1 - guessing) / total)):
            return None
        # With a rare class, a useful model can be right less often than one that never names it.
        spread = math.sqrt((shares * (1 - shares) / counts).sum()) / len(classes)
        if len(classes) > 1 and _beats((right / counts).mean(), shares.mean(), spread):
            return None
        return guessing


def _beats(score: float, guessing: float, spread: float) -> bool:
    gain, room = score - guessing, 1 - guessing
    return gain >= 0.1 * room and gain >= min(2.5 * spread, 0.4 * room)
