"""YOLO's labels: a text file for each picture, with a line for each box, and a YAML file for the whole."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from harness.core import InputError, describe, limits
from harness.core.storage import check_input_file, open_text
from harness.inputs.data.media.box_labels import Box, label_by_boxes
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.tables.structured import text_lines
from harness.inputs.data.tables.table import number

NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
LEEWAY = 0.1  # boxes reach a little past the picture


def read_settings(path: Path, encoding: str | None) -> dict[str, Any]:
    check_input_file(path, limits.PLAN_BYTES)
    with open_text(path, encoding) as file:
        try:
            settings = yaml.load(file, yaml.BaseLoader)  # all as text: a class may be named `no`
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not YAML: {describe(error, 120)}") from None
    return settings if isinstance(settings, dict) else {}


def listed_folder(path: Path, settings: dict[str, Any], part: str) -> Path | None:
    """From `path:`, or from the file. Some tools write a `../` too many, or another machine's `path:`."""
    if not (name := settings.get(part)):
        return None
    name = str(name[0] if isinstance(name, list) and len(name) == 1 else name)
    root = path.parent / str(settings.get("path", ""))
    for folder in (root / name, path.parent / name, path.parent / name.removeprefix("../")):
        if folder.is_dir():
            return Path(os.path.normpath(folder))
    raise InputError(f"{path}: {part} has to name one folder of images, and {name} is none")


def _names(folder: Path, model: ModelInputs) -> dict[int, str]:
    encoding, homes = model.options.encoding, [folder, *folder.absolute().parents[:2]]
    nearby = (file for home in homes for file in sorted(home.glob("*.y*ml")))
    for file in [model.dataset_file] if model.dataset_file else nearby:
        names = read_settings(file, encoding).get("names")
        if isinstance(names, list):
            return dict(enumerate(map(str, names)))
        if isinstance(names, dict) and all(map(str.isdecimal, names)):
            return {int(key): str(name) for key, name in names.items()}
    for file in (home / name for home in homes for name in NAME_LISTS):
        if file.is_file():
            return dict(enumerate(text for _, text in text_lines(file, encoding)))
    return {}


def _box(text: str, row: int) -> Box | None:
    """From a centre and a size, or around an outline."""
    numbers = [number(part) for part in (text.split() if " " in text or "\t" in text else text.split(","))]
    kind, *values = [each for each in numbers if each is not None] or [-1.0]
    is_whole = kind >= 0 and kind.is_integer() and None not in numbers
    if (
        not is_whole
        or len(values) < 4
        or len(values) % 2
        or not all(-LEEWAY <= v <= 1 + LEEWAY for v in values)
    ):
        return None
    if len(values) > 4:
        return row, kind, 0, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    across, down, width, height = values
    return row, kind, 0, across - width / 2, down - height / 2, across + width / 2, down + height / 2


def _boxes(files: Iterable[Path | None], encoding: str | None) -> Iterator[Box]:
    for row, file in enumerate(files):
        for line, text in text_lines(file, encoding) if file else ():
            if (box := _box(text, row)) is None:
                form = "a class number, and a box's centre and size as shares of the picture"
                raise InputError(f"{file}, row {line} is not {form}")
            yield box


def label_by_files(
    readings: list[Samples], images: Sequence[str], folder: Path, labels: Path, model: ModelInputs
) -> bool:
    """Whether there are any. A picture without a file has no objects."""

    def label_file(image: str) -> str | None:
        stem = os.path.join(labels, os.path.relpath(image, folder)).rpartition(".")[0]  # noqa: PTH118
        return next((file for file in (f"{stem}.txt", f"{stem}.TXT") if os.path.isfile(file)), None)  # noqa: PTH113

    if not any(map(label_file, images)):
        return False
    files = (Path(file) if file else None for file in map(label_file, images))
    label_by_boxes(
        readings, _boxes(files, model.options.encoding), _names(labels, model), model, relative=True
    )
    return True
