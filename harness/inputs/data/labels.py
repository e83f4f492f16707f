"""Labels as people write them become class numbers, or values."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from harness.core import Array, InputError, nearest, some
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples

IGNORED = (-100, -1, 255)  # the usual marks of an unlabelled token or pixel
NOT_THE_MODELS = "The data's classes are not the model's"
SYNSET = re.compile(r"n\d{8}")
WITH_VALUES = ("regress", "rank", "multi-label")


def plain(name: str) -> str:
    """macOS writes an accent as a character of its own, and East Asian keyboards type wide letters."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def class_numbers(classes: Sequence[str], names: Iterable[str]) -> dict[str, int | None]:
    """As it is spelled, or else in any letter case, where that leaves one class."""
    exact, close = {name: number for number, name in enumerate(classes)}, dict[str, set[int]]()
    for number, name in enumerate(classes):
        close.setdefault(plain(name), set()).add(number)
    short = {plain(name.split(",")[0]): {number} for number, name in enumerate(classes)}  # "tench, Tinca"
    only = {name: min(numbers) for name, numbers in (short | close).items() if len(numbers) == 1}
    return {name: exact.get(name, only.get(plain(name))) for name in names}


def _sorted_classes(names: Sequence[str], counts: Array) -> list[str]:
    """Each in its commonest spelling."""
    rarest_first = sorted(zip(counts.tolist(), names, strict=True))
    return sorted({plain(name): name for _, name in rarest_first}.values())


def label_by_name(
    samples: Samples, names: Iterable[str], model: ModelInputs, folders: Sequence[str] | None = None
) -> None:
    """Classes are matched by name where the model or --classes has names, and are sorted where not."""
    codes: dict[str, int] = {}
    coded = np.fromiter((codes.setdefault(name, len(codes)) for name in names), np.int64)
    classes = model.classes or sorted(folders or ()) or _sorted_classes(list(codes), np.bincount(coded))
    found = class_numbers(classes, codes)
    if all(number is None for number in found.values()):
        if all(name.isdecimal() for name in found):
            found = {name: int(name) for name in found}
        elif folders and len(folders) == len(classes) and all(map(SYNSET.fullmatch, folders)):  # ImageNet's
            found = class_numbers(sorted(folders), codes)
        elif model.facts.pretrained_classes and not model.options.classes:
            samples.notes.append(f"{NOT_THE_MODELS}, so its labels were not used.")
            return
    for name, code in codes.items():
        if found[name] is None:
            place = samples.place(int((coded == code).argmax()))
            raise InputError(f"{place}: the model has no class {name!r}; {nearest(name, classes)}")
    samples.labels, samples.classes = np.array(list(found.values()))[coded], classes


def label_by_value(samples: Samples, values: Array, model: ModelInputs) -> None:
    if values.dtype.kind in "USO":
        label_by_name(samples, (name.strip() for name in values.astype(str).reshape(-1)), model)
        return
    values = values[:, 0] if values.shape[1:] == (1,) else values
    _refuse(samples.place, ~np.isfinite(values), values, "is not a number")
    fractional = values != np.round(values)
    if model.task_name not in WITH_VALUES and (model.classes or model.task_name):
        _refuse(samples.place, fractional, values, "is not a whole number")
    samples.labels = values if fractional.any() else values.astype(np.int64)


def check_range(samples: Samples, class_count: int, ignored: int | None = None) -> None:
    if (labels := samples.labels) is not None:
        outside = (labels < 0) | (labels >= class_count)
        if labels.ndim > 1:
            outside &= ~np.isin(labels, IGNORED) & (labels != ignored)
        _refuse(samples.place, outside, labels, f"is outside the model's classes, 0 to {class_count - 1}")


def check_names(samples: Samples, class_count: int, model: ModelInputs) -> None:
    """Sorted names tell the classes' order only if there is one for each."""
    if (named := model.options.classes) and len(named) != class_count:
        raise InputError(f"--classes names {len(named)} classes, but the model has {class_count}")
    names = samples.classes
    if not names or model.named_classes or len(names) == class_count or samples.labels is None:
        return
    if not all(name.isdecimal() for name in names):
        raise InputError(
            f"{samples.source} names {len(names)} classes ({some(names, 12)}), but the model has "
            f"{class_count}; give them all, in the order of its logits, with --classes"
        )
    samples.labels, samples.classes = np.array(names, np.int64)[samples.labels], None


def _refuse(place: Callable[[int], str], bad: Array, values: Array, fault: str) -> None:
    if bad.any():
        first = tuple(np.argwhere(bad)[0])
        raise InputError(f"{place(int(first[0]))}: the label {values[first]:g} {fault}")
