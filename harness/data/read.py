"""Picks the reader for a data source."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from harness import limits
from harness.data import arrays, images, memory, tables, text
from harness.data.array_files import open_array_file
from harness.data.needs import Needs
from harness.data.samples import Samples
from harness.errors import InputError
from harness.storage import check_input_file, read_text

IN_MEMORY = "data given in Python"
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".gz", ".pt", ".pkl", ".json")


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
        return arrays.read_arrays(open_array_file(path, needs.scratch), str(path), needs)
    if suffix in images.SUFFIXES:
        return list(images.read_files([path], str(path), needs))
    if suffix in UNREAD_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} is not read; give a .npz, a .npy, a folder of images or a CSV table"
        )
    return (
        text.read_text_file(path, needs)
        if needs.facts.takes_text
        else tables.read_table(read_text(path), str(path), needs)
    )


def readings_to_predict(given: Any, needs: Needs) -> list[Samples]:
    """Beside all that --data takes: one sample alone, and a sentence or a row typed in place."""
    if is_path(given) and os.path.isdir(given):  # noqa: PTH112 - Path raises on long text
        if files := list(images.find_images(Path(given))):  # in class folders or not
            return list(images.read_files(files, str(given), needs))
    elif isinstance(given, str) and not os.path.exists(given):  # noqa: PTH110
        if needs.facts.takes_text and not given.lower().endswith((".txt", ".csv", ".tsv", ".npz")):
            return [text.from_texts([given], [1], given, needs)]
        if "," in given:
            return tables.read_table(given, "the typed row", needs)
    elif hasattr(given, "shape") and tuple(given.shape) == needs.only_input("an array").fixed_shape:
        return arrays.read_arrays({"": np.asarray(given)[None]}, IN_MEMORY, needs)
    return readings(given, needs)
