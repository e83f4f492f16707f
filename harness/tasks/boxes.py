"""Boxes, as left, top, right and bottom."""

from dataclasses import dataclass

import numpy as np

from harness.core import Array

SAME_PLACE = 0.01  # pixels


@dataclass(frozen=True)
class Detections:
    boxes: Array
    scores: Array
    classes: Array

    def __getitem__(self, chosen: Array | slice) -> Detections:
        return Detections(self.boxes[chosen], self.scores[chosen], self.classes[chosen])

    def best(self, count: int) -> Detections:
        return self[np.argsort(-self.scores, kind="stable")[:count]]


@dataclass(frozen=True)
class TrueBoxes:
    boxes: Array
    classes: Array
    crowds: Array  # such a box holds many objects, and what is found in it is neither right nor wrong
    relative: bool = False  # to the picture's size


def corners(centred: Array) -> Array:
    """From the centre, width and height."""
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, :2] + centred[:, 2:] / 2])


def _areas(boxes: Array) -> Array:
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(-1)


def _shared_areas(first: Array, second: Array) -> Array:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(sides, 0).prod(-1)


def share_inside(first: Array, second: Array) -> Array:
    return _shared_areas(first, second) / np.maximum(_areas(first)[:, None], 1e-30)


def iou(first: Array, second: Array) -> Array:
    shared = _shared_areas(first, second)
    same = (np.abs(first[:, None] - second) <= SAME_PLACE).all(-1)  # also where they have no area
    return np.where(same, 1, shared / np.maximum(_areas(first)[:, None] + _areas(second) - shared, 1e-30))


def without_overlaps(found: Detections, most_iou: float, count: int) -> Detections:
    """Non-maximum suppression within each class. They come with the best first."""
    is_suppressed, kept = np.zeros(len(found.scores), bool), list[int]()
    for start in range(0, len(found.scores), count):  # as many at once as may be needed
        rows = start + np.flatnonzero(~is_suppressed[start : start + count])
        overlaps = iou(found.boxes[rows], found.boxes) > most_iou
        for row, overlapped in zip(
            rows, overlaps & (found.classes[rows, None] == found.classes), strict=True
        ):
            if not is_suppressed[row] and len(kept) < count:
                kept.append(int(row))
                is_suppressed |= overlapped
        if len(kept) == count:
            break
    return found[np.array(kept, int)]


def matches(first: Detections, second: Detections, least_iou: float) -> tuple[Array, Array]:
    """One to one, within each class, the closest first."""
    overlaps = iou(first.boxes, second.boxes) * (first.classes[:, None] == second.classes)
    rows, columns = np.nonzero(overlaps >= least_iou)
    apart = np.abs(first.scores[rows] - second.scores[columns]) - overlaps[rows, columns]
    pairs: dict[int, int] = {}
    taken = set()
    for place in np.argsort(apart, kind="stable"):
        if rows[place] not in pairs and columns[place] not in taken:
            pairs[rows[place]] = columns[place]
            taken.add(columns[place])
    return np.array(list(pairs), int), np.array(list(pairs.values()), int)
