"""A table's labels, in the form that the task gives them."""

import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.core import Array, InputError, nearest
from harness.inputs.data.labels import NOT_THE_MODELS, class_numbers, label_by_name, label_by_value
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Annotations, Samples, digest
from harness.inputs.data.spools import Spool
from harness.inputs.data.tables.table import number, unpacked

UNLABELLED = -1  # in every row of a test set whose labels are kept secret


@dataclass
class _Read(Annotations):
    values: Spool

    def __getitem__(self, row: int) -> Any:
        return self.values[row]

    def identity(self) -> bytes:
        found = b""
        for value in self.values:
            found = digest(found, pickle.dumps(value))
        return found


def _is_empty(cell: Any) -> bool:
    return cell is None or cell == "" or cell != cell


def _by_task(
    samples: Samples, cells: Sequence[Any], model: ModelInputs, texts: Sequence[Any]
) -> Iterator[Any]:
    assert model.task is not None and model.task.read_label is not None
    for row, (cell, text) in enumerate(zip(cells, texts, strict=True)):
        try:
            yield model.task.read_label(unpacked(cell), samples.classes, text)
        except InputError as error:
            raise InputError(f"{samples.place(row)}: {error}") from None


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell := unpacked(cell), list):
        return cell
    return [] if _is_empty(cell) else [part.strip() for part in re.split(r"[,;|]", str(cell)) if part.strip()]


def _several_names(samples: Samples, cells: Sequence[Any], model: ModelInputs) -> None:
    """Each cell lists the labels that hold, by name or by number."""
    names = sorted({str(name) for cell in cells for name in _listed(cell)})
    are_numbers = all(name.isdecimal() for name in names)
    if are_numbers and not samples.classes:
        raise InputError(f"{samples.source} lists labels by number; name all the model's with --classes")
    samples.classes = classes = samples.classes or names
    numbers = {name: int(name) for name in names} if are_numbers else class_numbers(classes, names)
    if model.facts.pretrained_classes and set(numbers.values()) == {None}:
        samples.notes.append(f"{NOT_THE_MODELS}, so its labels were not used.")
        return
    samples.labels = np.zeros((len(cells), len(classes)), np.int8)
    for row, cell in enumerate(cells):
        for name in map(str, _listed(cell)):
            if (found := numbers[name]) is None or found >= len(classes):
                raise InputError(
                    f"{samples.place(row)}: the model has no label {name!r}; {nearest(name, classes)}"
                )
            samples.labels[row, found] = 1


def _numbers(cell: Any, shape: tuple[int, ...]) -> Any:
    if not shape:
        return np.nan if (found := number(cell)) is None else found
    parts = _listed(cell)
    return [_numbers(part, ()) for part in parts] if len(parts) == shape[0] else [np.nan] * shape[0]


def _as_numbers(cells: Sequence[Any], several: bool) -> Array:
    """NaN where a cell is not like the first."""
    first = cells[0]
    shape = (max(len(_listed(first)), 1),) if several or isinstance(unpacked(first), list) else ()
    return np.fromiter((_numbers(cell, shape) for cell in cells), (float, shape) if shape else float)


def _named(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(each, names) for each in cell]
    return names[cell] if isinstance(cell, int) and 0 <= cell < len(names) else cell


def label_by_cells(
    samples: Samples,
    cells: Sequence[Any],
    model: ModelInputs,
    texts: Sequence[Any] | None = None,
    names: list[str] | None = None,
) -> None:
    """`names` are those that the file gives its class numbers."""
    if not model.wants_labels or all(_is_empty(cell) or cell == UNLABELLED for cell in cells):
        return
    if names and not samples.classes:
        samples.classes = names
    elif names and None not in class_numbers(samples.classes or (), names).values():
        cells = Spool((_named(cell, names) for cell in cells), model.scratch, samples.source)
    if model.task and model.task.read_label:
        labels = _by_task(samples, cells, model, cells if texts is None else texts)
        samples.annotations = _Read(Spool(labels, model.scratch, samples.source))
        return
    is_multi_label = model.task_name == "multi-label"
    values = _as_numbers(cells, is_multi_label)
    missing: Any = np.isnan(values.reshape(len(values), -1)).any(1)
    if is_multi_label:
        is_as_wide = values.shape[1:] == (len(samples.classes),) if samples.classes else values.ndim > 1
        if missing.any() or not is_as_wide or not ((values >= 0) & (values <= 1)).all():
            _several_names(samples, cells, model)
        else:
            samples.labels = values
        return
    if not missing.any():
        label_by_value(samples, values, model)
        return
    are_numbers = 2 * missing.sum() < len(missing) or model.task_name in ("regress", "rank")
    for row, cell in enumerate(cells):
        if _is_empty(cell):
            raise InputError(f"{samples.place(row)}: the label is empty")
        if missing[row] and are_numbers:
            raise InputError(f"{samples.place(row)}: the label {cell!r} is not a number, as it has to be")
        if missing[row] and not isinstance(cell, str):
            raise InputError(
                f"{samples.place(row)}: the label is neither a name nor a number; say its --task"
            )
    label_by_name(samples, (str(cell).strip() for cell in cells), model)
