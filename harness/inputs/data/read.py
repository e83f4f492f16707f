"""Picks the reader for a data source."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import InputError, limits
from harness.core.storage import check_input_file, read_text
from harness.inputs.data import arrays, images, memory, tables, text
from harness.inputs.data.array_files import open_array_file
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples

IN_MEMORY = "data given in Python"
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".zip", ".gz", ".pt", ".pkl", ".json")


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def readings(data: Any, model: ModelInputs, shown_as: str = IN_MEMORY) -> list[Samples]:
    """Each way to read the data as this model's inputs, the most literal first."""
    if isinstance(data, list) and data and all(isinstance(item, str) for item in data):
        return [text.from_texts(data, list(range(1, len(data) + 1)), shown_as, model)]
    if not is_path(data):
        return arrays.read_arrays(memory.gather(data, model), shown_as, model)
    path = Path(data).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return images.read_folder(path, model)
    check_input_file(path, limits.ARRAY_BYTES if suffix in (".npz", ".npy") else limits.TEXT_BYTES)
    if suffix in (".npz", ".npy"):
        return arrays.read_arrays(open_array_file(path, model.scratch), str(path), model)
    if suffix in images.SUFFIXES:
        return list(images.read_files([path], str(path), model))
    if suffix in UNREAD_SUFFIXES:
        message = f"{path}: {suffix} is not read; give a .npz, a .npy, a folder of images or a CSV table"
        raise InputError(message)
    if model.facts.takes_text:
        return text.read_text_file(path, model)
    return tables.read_table(read_text(path), str(path), model)


def readings_to_predict(given: Any, model: ModelInputs) -> list[Samples]:
    """Beside all that --data takes: one sample alone, and a sentence or a row typed in place."""
    if is_path(given) and os.path.isdir(given):  # noqa: PTH112 - Path raises on long text
        if files := list(images.find_images(Path(given))):  # in class folders or not
            return list(images.read_files(files, str(given), model))
    elif isinstance(given, str) and not os.path.exists(given):  # noqa: PTH110
        if model.facts.takes_text and not given.lower().endswith((".txt", ".csv", ".tsv", ".npz")):
            return [text.from_texts([given], [1], given, model)]
        if "," in given:
            return tables.read_table(given, "the typed row", model)
    elif hasattr(given, "shape") and tuple(given.shape) == model.only_input("an array").fixed_shape:
        return arrays.read_arrays({"": np.asarray(given)[None]}, IN_MEMORY, model)
    return readings(given, model)
