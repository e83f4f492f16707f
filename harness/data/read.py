"""Picks the reader for a data source."""

import os
from pathlib import Path
from typing import Any

from harness import limits
from harness.data import arrays, images, memory, tables, text
from harness.data.needs import Needs
from harness.data.samples import Samples
from harness.errors import InputError
from harness.storage import check_input_file

IN_MEMORY = "data given in Python"
SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".gz", ".pt", ".pkl", ".json")


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def readings(data: Any, needs: Needs, shown_as: str = IN_MEMORY) -> list[Samples]:
    """Each way to read the data as this model's inputs, the most literal first."""
    if isinstance(data, list) and data and all(isinstance(item, str) for item in data):
        return [text.from_texts(data, list(range(1, len(data) + 1)), shown_as, needs)]
    if not is_path(data):
        return arrays.read_arrays(memory.gather(data, needs), shown_as, needs)
    path = Path(data).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return images.read_folder(path, needs)
    check_input_file(path, limits.ARRAY_BYTES if suffix in (".npz", ".npy") else limits.TEXT_BYTES)
    if suffix in (".npz", ".npy"):
        return arrays.read_arrays(arrays.open_array_file(path, needs.scratch), str(path), needs)
    if suffix in images.SUFFIXES:
        return list(images.read_files([path], str(path), needs))
    if suffix in SPREADSHEET_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} is not read; give a .npz, a .npy, a folder of images or a CSV table"
        )
    return (
        text.read_text_file(path, needs)
        if needs.facts.takes_text
        else tables.read_table(tables.read_text(path), str(path), needs)
    )
