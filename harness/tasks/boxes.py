"""Boxes, as left, top, right and bottom."""

from dataclasses import dataclass

import numpy as np

from harness.core import Array


@dataclass(frozen=True)
class Detections:
    boxes: Array
    scores: Array
    classes: Array

    def __getitem__(self, chosen: Array | slice) -> "Detections":
        return Detections(self.boxes[chosen], self.scores[chosen], self.classes[chosen])

    def best(self, count: int) -> "Detections":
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


def iou(first: Array, second: Array) -> Array:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.maximum(sides, 0).prod(-1)
    areas = [np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(-1) for boxes in (first, second)]
    same = (first[:, None] == second).all(-1)  # also where they have no area
    return np.where(same, 1, shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-30))


def without_overlaps(found: Detections, most_iou: float, count: int) -> Detections:
    """Non-maximum suppression within each class. They come with the best first."""
    waiting, kept = np.arange(len(found.scores)), list[int]()
    while len(waiting) and len(kept) < count:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlaps = iou(found.boxes[best : best + 1], found.boxes[waiting])[0] > most_iou
        waiting = waiting[~(overlaps & (found.classes[waiting] == found.classes[best]))]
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
