"""Each class's recall. Overall accuracy cannot show that a rare class is gone."""

from statistics import NormalDist

import numpy as np

from harness.core import Array
from harness.records import ClassChange

FALSE_ALARMS = 0.025  # for all the classes together


class RecallTally:
    def __init__(self) -> None:
        # For each class: its positions, the samples that have any, and the positions that the reference
        # gets right, that the variant then loses, and that it gains.
        self.counts = np.zeros((5, 0))

    def add(self, labels: Array, expected: Array, found: Array, scored: Array) -> None:
        """All are samples × positions."""
        if not scored.any():
            return
        size = max(self.counts.shape[1], int(labels[scored].max()) + 1)
        was_right, is_right = scored & (expected == labels), scored & (found == labels)
        in_samples = np.unique(np.nonzero(scored)[0] * size + labels[scored]) % size
        parts = (labels[scored], in_samples, labels[was_right], labels[was_right & ~is_right])
        counts = [np.bincount(part, minlength=size) for part in (*parts, labels[is_right & ~was_right])]
        self.counts = np.pad(self.counts, [(0, 0), (0, size - self.counts.shape[1])]) + counts

    @property
    def _classes(self) -> Array:
        return np.flatnonzero(self.counts[0])

    def of_reference(self) -> tuple[Array, Array, Array]:
        """The classes that occur, how often each does, and how often the reference is right on it."""
        positions, _, right, _, _ = self.counts[:, self._classes]
        return self._classes, positions, right

    def _change(self, index: int) -> ClassChange:
        positions, samples, right, lost, gained = self.counts[:, index]
        before, after = right / positions, (right - lost + gained) / positions
        return ClassChange(index=index, samples=int(samples), reference_recall=before, recall=after)

    def largest_changes(self, most: int) -> list[ClassChange]:
        positions, _, _, lost, gained = self.counts[:, self._classes]
        changes = np.abs(gained - lost) / positions
        order = np.argsort(-changes, kind="stable")[:most]
        return [self._change(int(self._classes[place])) for place in order if changes[place]]

    def surest_fall(self, allowed: float) -> ClassChange | None:
        """A class whose recall falls by more than is allowed, by a paired score test."""
        if not len(self._classes) or allowed >= 1:
            return None
        # The tokens or pixels of one sample are not independent, so the samples are the evidence.
        positions, samples, _, lost, gained = self.counts[:, self._classes]
        excess = (lost - gained) / positions - allowed - 0.5 / samples
        spread = np.sqrt(np.maximum(2 * gained / positions + allowed - allowed**2, 1e-12) / samples)
        scores = excess / spread
        needed = NormalDist().inv_cdf(1 - FALSE_ALARMS / len(scores))
        return self._change(int(self._classes[scores.argmax()])) if scores.max() > needed else None
