"""The true boxes of each picture, from either format."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from harness.core import Array, InputError, limits, nearest
from harness.inputs.data.labels import NOT_THE_MODELS, class_numbers
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Annotations, Samples, digest
from harness.inputs.data.spools import spool_arrays
from harness.tasks.boxes import TrueBoxes

BOXES_AT_ONCE = 4096
Box = tuple[float, ...]  # its picture's row, its class, whether it is a crowd, and its corners


def _chunks(boxes: Iterator[Box]) -> Iterator[dict[str, Array]]:
    yield {"boxes": np.zeros((0, 7))}
    while chunk := list(itertools.islice(boxes, BOXES_AT_ONCE)):
        yield {"boxes": np.array(chunk, np.float64)}


class BoxLabels(Annotations):
    task = "detect"

    def __init__(self, boxes: Iterable[Box], samples: Samples, model: ModelInputs, relative: bool) -> None:
        self.source, self.relative = samples.source, relative
        self.boxes = spool_arrays(_chunks(iter(boxes)), model.scratch, self.source, limits.BOXES)["boxes"]
        starts = range(0, len(self.boxes) + 1, BOXES_AT_ONCE)
        rows, classes = np.concatenate(
            [self.boxes[s : s + BOXES_AT_ONCE, :2].astype(np.int32) for s in starts]
        ).T
        self.order = np.argsort(rows, kind="stable").astype(np.int32)
        self.starts = np.searchsorted(rows[self.order], np.arange(len(samples) + 1))
        self.numbers = {
            number: number for number in np.unique(classes).tolist()
        }  # the model's, by the file's
        self.is_by_name = False

    def __getitem__(self, row: int) -> TrueBoxes:
        own = self.boxes[self.order[self.starts[row] : self.starts[row + 1]]]
        classes = np.array([self.numbers[int(number)] for number in own[:, 1]], int)
        return TrueBoxes(own[:, 3:], classes, own[:, 2].astype(int), self.relative)

    def identity(self) -> bytes:
        chunks = (digest(self.boxes[s : s + BOXES_AT_ONCE]) for s in range(0, len(self.boxes), BOXES_AT_ONCE))
        return digest(*chunks, repr(self.numbers).encode())

    def fit(self, class_count: int | None, by_number: bool) -> None:
        if by_number and not self.is_by_name:
            self.numbers = {number: number for number in self.numbers}
        if class_count and (largest := max(self.numbers.values(), default=0)) >= class_count:
            raise InputError(
                f"{self.source} has boxes of class {largest}, and the model's are 0 to {class_count - 1}"
            )


def label_by_boxes(
    readings: Sequence[Samples],
    boxes: Iterable[Box],
    names: dict[int, str],
    model: ModelInputs,
    relative: bool,
) -> None:
    """Classes are matched by name where both have names. Otherwise they are in the order of their numbers."""
    labels, source = BoxLabels(boxes, readings[0], model, relative), readings[0].source
    for number in labels.numbers.keys() - names.keys() if names else ():
        raise InputError(f"{source} has boxes of class {number}, and names no such class")
    classes = model.classes or [name for _, name in sorted(names.items())] or None
    if names and classes:
        found = class_numbers(classes, [names[number] for number in labels.numbers])
        if model.facts.pretrained_classes and not model.options.classes and set(found.values()) == {None}:
            for reading in readings:
                reading.notes.append(f"{NOT_THE_MODELS}, so its labels were not used.")
            return
        for name in [name for name, number in found.items() if number is None]:
            raise InputError(f"{source}: the model has no class {name!r}; {nearest(name, classes)}")
        labels.numbers = {number: found[names[number]] or 0 for number in labels.numbers}
        labels.is_by_name = bool(model.named_classes)
    for reading in readings:
        reading.annotations, reading.classes = labels, classes
        reading.class_numbers = sorted(names) if names and not model.named_classes else None
