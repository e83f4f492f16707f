"""Data that comes already split: train/ and val/, train.csv and test.csv, or YOLO's data.yaml."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from harness.core import InputError
from harness.inputs.data.media import yolo
from harness.inputs.data.media.files import SYSTEM_NAMES
from harness.inputs.data.media.folders import IMAGE_FOLDERS, named_folders
from harness.inputs.data.read import DATA_SUFFIXES, is_path

NAMES = {"train": r"train(ing)?", "val": r"val(id(ation)?)?|dev", "test": r"test(ing)?"}
YAML_SUFFIXES = (".yaml", ".yml")


class Parts(NamedTuple):
    train: Any = None
    val: Any = None
    test: Any = None
    dataset_file: Path | None = None


def _in_folder(folder: Path) -> Parts | None:
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith(SYSTEM_NAMES))
    folders = [entry for entry in entries if entry.is_dir()]
    for choices in (folders, [entry for entry in entries if entry.suffix.lower() in DATA_SUFFIXES]):
        found = {}
        for part, name in NAMES.items():
            pattern = re.compile(rf"({name})(\d{{4}}|[_-]?(set|data)|-\d+-of-\d+)?(\.\w+)?", re.IGNORECASE)
            if own := [entry for entry in choices if pattern.fullmatch(entry.name)]:
                found[part] = own
        # `train` may be a class beside `truck`. A list beside the pictures is not the data itself.
        is_all = sum(map(len, found.values())) == len(choices)
        if found and (is_all or len(found) > 1) and (choices is folders or not folders):
            for own in [own for own in found.values() if len(own) > 1]:
                raise InputError(f"{folder} has both {own[0].name} and {own[1].name}; name one of them")
            return Parts(**{part: own[0] for part, own in found.items()})
    return None


def find_parts(data: Any, encoding: str | None) -> Parts:
    """Data that is in one piece is all for training."""
    path = Path(data).expanduser() if is_path(data) else None
    if path and path.suffix.lower() in YAML_SUFFIXES and not path.is_dir():
        settings = yolo.read_settings(path, encoding)
        if not any(folders := [yolo.listed_folder(path, settings, part) for part in NAMES]):
            raise InputError(f"{path} names no folder of images under train or val")
        return Parts(
            *(None if folder in folders[:place] else folder for place, folder in enumerate(folders))
        )._replace(dataset_file=path)
    if path and path.is_dir():
        for folder in (path, *named_folders(path, IMAGE_FOLDERS)):
            if parts := _in_folder(folder):
                return parts
    return Parts(data)
