"""Labels as people write them become class numbers."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from harness.core import Array, InputError, nearest
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples

IGNORED = (-100, -1, 255)  # the usual marks of an unlabelled token or pixel


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip().casefold()


def label_by_name(samples: Samples, names: Sequence[str], model: ModelInputs) -> None:
    """Classes are matched by name where the model or --classes has names, and are sorted where not."""
    spellings = {_plain(name): name for name in sorted(set(names), reverse=True)}
    classes = model.classes or sorted(spellings.values())
    numbers = {_plain(name.split(",")[0]): number for number, name in enumerate(classes)}  # "tench, Tinca"
    numbers |= {_plain(name): number for number, name in enumerate(classes)}
    found = {name: numbers.get(_plain(name)) for name in set(names)}
    if all(number is None for number in found.values()):
        if all(name.isdecimal() for name in found):
            found = {name: int(name) for name in found}
        elif model.facts.pretrained_classes and not model.options.classes:
            samples.notes.append("The data's classes are not the model's, so its labels were not used.")
            return
    for row, name in enumerate(names):
        if found[name] is None:
            message = f"{samples.place(row)}: the model has no class {name!r}; {nearest(name, classes)}"
            raise InputError(message)
    samples.labels, samples.classes = np.array([found[name] for name in names]), classes


def label_by_value(samples: Samples, values: Array, model: ModelInputs) -> None:
    if values.dtype.kind in "US":
        label_by_name(samples, [name.strip() for name in values.astype(str).reshape(-1)], model)
        return
    values = values[:, 0] if values.shape[1:] == (1,) else values
    _refuse(samples.place, ~np.isfinite(values), values, "is not a number")
    fractional = values != np.round(values)
    if model.classes:
        _refuse(samples.place, fractional, values, "is not a whole number")
    if fractional.any():
        samples.notes.append("The labels are not class numbers, so they were not used.")
        return
    samples.labels, samples.classes = values.astype(np.int64), model.classes


def check_range(samples: Samples, class_count: int) -> None:
    if (labels := samples.labels) is not None:
        outside = (labels < 0) | (labels >= class_count)
        if labels.ndim > 1:
            outside &= ~np.isin(labels, IGNORED)
        _refuse(samples.place, outside, labels, f"is outside the model's classes, 0 to {class_count - 1}")


def _refuse(place: Callable[[int], str], bad: Array, values: Array, fault: str) -> None:
    if bad.any():
        first = tuple(np.argwhere(bad)[0])
        raise InputError(f"{place(int(first[0]))}: the label {values[first]:g} {fault}")
