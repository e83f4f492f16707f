"""COCO's JSON: lists of images, of their boxes and of the classes."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.core import InputError, describe, limits
from harness.core.storage import check_input_file
from harness.inputs.data.media.box_labels import Box, label_by_boxes
from harness.inputs.data.media.files import subfolders
from harness.inputs.data.media.images import read_images
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.tables.structured import json_items, listed_under


def is_coco(path: Path, encoding: str | None) -> bool:
    return path.suffix.lower() == ".json" and listed_under(path, encoding) in ("images", "annotations")


def _image_folder(path: Path, name: str) -> Path:
    """Beside the file or its folder. One that the file is named after comes first: val2017."""
    homes = [path.parent, path.parent / ".." if path.parent.name in ("", "..") else path.parent.parent]
    outer = [each for home in homes for each in (home, *subfolders(home))]
    folders = outer + [inner for each in outer if each.name.lower() == "images" for inner in subfolders(each)]
    words = set(re.split(r"[^a-z0-9]+", path.stem.lower()))
    holding = [folder for folder in dict.fromkeys(folders) if (folder / name).is_file()]
    holding = (
        [f for f in holding if f.name.lower() in words] or [f for f in holding if f == path.parent] or holding
    )
    if not holding:
        raise InputError(f"{path} lists {name}, which is neither beside it nor in a folder nearby")
    if len({(folder / name).resolve() for folder in holding}) > 1:
        raise InputError(
            f"{path} lists {name}, which is in both {holding[0]} and {holding[1]}; put it in one of them"
        )
    return holding[0]


def _box(entry: Any, rows: dict[Any, int]) -> Box:
    left, top, width, height = map(float, entry["bbox"])
    if min(width, height) < 0 or not math.isfinite(left + top + width + height):
        raise ValueError("a box is its left, top, width and height")
    if str(entry["image_id"]) not in rows:
        raise ValueError(f"the image {entry['image_id']} is not listed")
    row, is_crowd = rows[str(entry["image_id"])], bool(entry.get("iscrowd"))
    return row, int(entry["category_id"]), is_crowd, left, top, left + width, top + height


def _entries(path: Path, encoding: str | None, name: str, read: Any) -> Iterator[Any]:
    for number, entry in enumerate(json_items(path, encoding, name), 1):
        try:
            yield read(entry)
        except KeyError as error:
            raise InputError(f"{path}: entry {number} of {name} has no {error}") from None
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{path}: entry {number} of {name} cannot be read: {describe(error, 120)}"
            ) from None


def read_coco(path: Path, model: ModelInputs) -> list[Samples]:
    check_input_file(path, limits.TEXT_BYTES)
    encoding, folder = model.options.encoding, None
    rows: dict[Any, int] = {}
    files: list[str] = []
    for number, name in _entries(path, encoding, "images", lambda e: (str(e["id"]), str(e["file_name"]))):
        name = name.replace("\\", "/")
        folder = folder or _image_folder(path, name)
        if rows.setdefault(number, len(files)) != len(files):
            raise InputError(f"{path} lists two images with the id {number}")
        files.append(str(folder / name))
        limits.refuse_past(limits.SAMPLES, len(files), str(path), "images")
    if not files:
        raise InputError(f"{path} lists no images")
    readings = read_images(files, str(path), model)
    if model.wants_labels and any(True for _ in json_items(path, encoding, "annotations")):
        names = dict(
            _entries(
                path, encoding, "categories", lambda entry: (int(entry["id"]), str(entry["name"]).strip())
            )
        )
        boxes = _entries(path, encoding, "annotations", lambda entry: _box(entry, rows))
        label_by_boxes(readings, boxes, names, model, relative=False)
    return readings
