"""Picks the reader for a data source."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import InputError, limits
from harness.core.storage import check_input_file
from harness.inputs.data import arrays, features, memory
from harness.inputs.data.array_files import open_array_file
from harness.inputs.data.media import coco, folders, listed
from harness.inputs.data.media.audio import read_audio
from harness.inputs.data.media.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from harness.inputs.data.media.images import read_images
from harness.inputs.data.model_inputs import Medium, ModelInputs
from harness.inputs.data.samples import Samples
from harness.inputs.data.tables import delimited, structured
from harness.inputs.data.tables.roles import FILES, known_headings
from harness.inputs.data.tables.table import Table, key, number
from harness.inputs.data.text import read_texts

IN_MEMORY = "data given in Python"
ARRAYS, PARQUET, JSON = (".npz", ".npy"), (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")
TABLES, LINES = (".csv", ".tsv", ".tab"), (".txt", ".text", "")
DATA_SUFFIXES = (*ARRAYS, *PARQUET, *JSON, *TABLES, ".txt")
UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip", ".gz", ".pt", ".pkl", ".arrow", ".xml", ".yaml", ".yml")
LOOKS_LIKE_A_FILE = re.compile(r"[\w.-]+/[\w./-]*\.[a-zA-Z]\w{1,6}|(\.{0,2}|~)/\S+")


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _takes_strings(model: ModelInputs) -> bool:
    return any(spec.dtype == "object" for spec in model.inputs)


def _of_lines(path: Path, model: ModelInputs) -> Table:
    """Unless they are JSON objects, or have a header."""
    encoding, text = model.options.encoding, delimited.Delimited.of_file(path, model.options.encoding)
    _, first = next(structured.text_lines(path, encoding), (0, ""))
    if re.match(r'\[?\{\s*"[^"]*"\s*:', first):
        return structured.of_json(path, encoding)
    known = known_headings(model, "text")
    is_header = sum(key(cell) in known for cell in re.split(r"[\t,;|]", first)) > 1
    if is_header or model.columns.keys() & {"text", "text_pair"}:
        return _of_delimited(text, model)
    return structured.of_records(structured.text_lines(path, encoding), str(path))


def _of_delimited(text: delimited.Delimited, model: ModelInputs) -> Table:
    asked = [name for names in model.columns.values() for name in names]
    if model.medium:
        table = delimited.with_header(
            text, known_headings(model, model.medium) - {name for name in asked if name.isdecimal()}
        )
        return table or delimited.by_position(text, has_header=not (asked and all(map(str.isdecimal, asked))))
    if _takes_strings(model) and (table := delimited.with_header(text, {key(s.name) for s in model.inputs})):
        return table
    table = delimited.with_header(text, known_headings(model, "image", "audio") - set(delimited.LABEL_NAMES))
    return table if table and _listed_medium(table, model) else delimited.of_numbers(text)


def _listed_medium(table: Table, model: ModelInputs) -> Medium | None:
    """Where a table names files, and has too few numbers to be the samples itself."""
    cells, shape = table.start[0][1], model.inputs[0].fixed_shape if model.inputs else None
    scales_pictures = model.options.normalize or model.options.mean or model.options.transform
    needed = math.prod(shape) if shape else math.inf if scales_pictures else 3
    has_features = sum(number(cell) is not None for cell in cells) >= needed or "features" in model.columns
    return None if has_features else next(filter(None, map(listed.medium_of, cells)), None)


def _open_table(path: Path, model: ModelInputs) -> Table:
    suffix, encoding = path.suffix.lower(), model.options.encoding
    if suffix in PARQUET:
        return structured.of_parquet(path, model.scratch)
    if suffix in JSON:
        return structured.of_json(path, encoding)
    takes_text = model.medium == "text" or _takes_strings(model)
    if suffix in UNREAD_SUFFIXES or (model.medium and suffix not in (*TABLES, *LINES)):
        advice = "give CSV, TSV, JSON Lines, Parquet, lines of text in a .txt, a .npz, a .npy or a folder"
        raise InputError(f"{path}: {suffix} is not read; {advice}")
    if takes_text and suffix in LINES:
        return _of_lines(path, model)
    return _of_delimited(delimited.Delimited.of_file(path, encoding), model)


def _read_table(table: Table, model: ModelInputs) -> list[Samples]:
    if not model.columns.keys() & {"text", "image", "audio"} and (
        columns := features.input_columns(table, model)
    ):
        return features.by_inputs(table, columns, model)
    if model.medium == "text" or (table.keys == ["text"] and not _takes_strings(model)):
        return read_texts(table, model)
    if medium := model.medium or _listed_medium(table, model):
        return listed.read_listed(table, medium, model)
    return features.by_features(table, model)


def _read_folder(folder: Path, model: ModelInputs) -> list[Samples]:
    for path in (folder / f"metadata{suffix}" for suffix in (".csv", ".jsonl", ".parquet")):
        if (
            path.is_file()
            and not model.predicting
            and (table := _open_table(path, model)).find(*FILES) is not None
        ):
            return _read_table(table, model)
    return folders.read_folder(folder, model)


def _of_values(values: Iterable[Any], source: str) -> Table:
    return structured.of_records(enumerate(values, 1), source)


def _are_records(data: Any) -> bool:
    """Texts, pairs of texts, or dicts with a text in them."""
    first = data[0] if isinstance(data, list) and data else None
    if isinstance(first, dict):
        return any(isinstance(part, str) or _are_records(part) for part in first.values())
    return isinstance(first[0] if isinstance(first, list | tuple) and first else first, str)


def readings(data: Any, model: ModelInputs, shown_as: str = IN_MEMORY) -> list[Samples]:
    """Each way to read the data as this model's inputs, the most literal first."""
    if _are_records(data):
        return _read_table(_of_values(data, shown_as), model)
    if not is_path(data):
        return arrays.read_arrays(memory.gather(data, model), shown_as, model)
    path = Path(data).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_folder(path, model)
    check_input_file(path, limits.ARRAY_BYTES if suffix in (*ARRAYS, *PARQUET) else limits.TEXT_BYTES)
    if suffix in ARRAYS:
        return arrays.read_arrays(open_array_file(path, model.scratch), str(path), model)
    medium = listed.medium_of(path.name)
    if medium and model.medium not in (None, medium):
        raise InputError(
            f"{path} is {'sound' if medium == 'audio' else 'an image'}, and the model takes {model.medium}"
        )
    if medium:
        return (read_audio if medium == "audio" else read_images)([str(path)], str(path), model)
    if coco.is_coco(path, model.options.encoding):
        return coco.read_coco(path, model)
    return _read_table(_open_table(path, model), model)


def is_typed(given: Any, model: ModelInputs) -> bool:
    """Whether it is a sample itself, and not the name of a file."""
    if not isinstance(given, str) or os.path.lexists(os.path.expanduser(given)):  # noqa: PTH111
        return False
    if model.medium == "text" or _takes_strings(model):
        is_file = given.lower().endswith((*DATA_SUFFIXES, *UNREAD_SUFFIXES, *IMAGE_SUFFIXES, *AUDIO_SUFFIXES))
        return not is_file and not LOOKS_LIKE_A_FILE.fullmatch(given)
    return "," in given


def readings_to_predict(given: Any, model: ModelInputs) -> list[Samples]:
    """Beside all that --data takes: one sample alone, and a sentence, a pair or a row typed in place."""
    if isinstance(given, tuple) and _are_records([given]):
        return _read_table(_of_values([given], " / ".join(map(str, given))), model)
    if is_typed(given, model):
        if model.medium == "text" or _takes_strings(model):
            return _read_table(_of_values([given], given), model)
        return _read_table(delimited.of_numbers(delimited.Delimited.of_text(given, "the typed row")), model)
    if hasattr(given, "shape") and tuple(given.shape) == model.only_input("an array").fixed_shape:
        return arrays.read_arrays({"": np.asarray(given)[None]}, IN_MEMORY, model)
    return readings(given, model)
