"""JSON Lines, JSON and Parquet."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from harness.core import InputError, describe, limits
from harness.core.storage import open_text
from harness.inputs.data.spools import Spool
from harness.inputs.data.tables.table import ROWS_SNIFFED, Table

LIST_NAMES = ("data", "images", "annotations")
PARQUET_BATCH_BYTES = 2**20
COLUMNS_AT_ONCE, MOST_PARTS = 4, 100
Record = tuple[int, Any]


@contextmanager
def json_events(path: Path, encoding: str | None) -> Iterator[Iterator[tuple[str, str, Any]]]:
    with open_text(path, encoding) as file:
        try:
            as_bytes = SimpleNamespace(read=lambda size: file.read(size).encode())
            yield ijson.parse(as_bytes, use_float=True, multiple_values=True)
        except ijson.JSONError as error:
            raise InputError(f"{path} is cut off or not JSON: {str(error).splitlines()[0]}") from None


def json_items(path: Path, encoding: str | None, name: str) -> Iterator[Any]:
    """Those of the list of this name, or of the file's own list."""
    with json_events(path, encoding) as events:
        yield from ijson.items(events, f"{name}.item".lstrip("."))


def listed_under(path: Path, encoding: str | None) -> str | None:
    """Where a file lists its samples: "" for a plain list, and None where it has an object on each line."""
    with json_events(path, encoding) as events:
        for prefix, event, _ in events:
            if not prefix and event in ("start_array", "end_map"):
                return "" if event == "start_array" else None
            if event == "start_map" and prefix in [f"{name}.item" for name in LIST_NAMES]:
                return prefix.removesuffix(".item")
    return None


def of_records(records: Iterator[Record], source: str, folder: Path = Path()) -> Table:
    """Each is an object, a list of cells or a text."""
    named = ((line, {"text": each} if isinstance(each, str) else each) for line, each in records)
    start = list(itertools.islice(named, ROWS_SNIFFED))
    headings = list(dict.fromkeys(name for _, each in start if isinstance(each, dict) for name in each))

    def cells(line: int, record: Any) -> list[Any]:
        if not isinstance(record, dict if headings else list | tuple):
            raise InputError(
                f"{source}, row {line} is not {'an object' if headings else 'a list'}, as a row has to be"
            )
        return [record.get(name) for name in headings] if isinstance(record, dict) else list(record)

    rows = ((line, cells(line, record)) for line, record in itertools.chain(start, named))
    return Table(source, list(map(str, headings)), rows, folder)


def text_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    with open_text(path, encoding) as file:
        for line, text in enumerate(iter(lambda: file.readline(limits.CELL_CHARACTERS + 2), ""), 1):
            if len(text) > limits.CELL_CHARACTERS + 1:
                raise InputError(
                    f"{path}, row {line} is past the limit of {limits.CELL_CHARACTERS:,} characters"
                )
            if text := text.strip().lstrip("\ufeff"):  # files that were joined have a mark at each joint
                yield line, text


def _json_lines(path: Path, encoding: str | None) -> Iterator[Record]:
    for line, text in text_lines(path, encoding):
        try:
            yield line, json.loads(text.removesuffix(","))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, row {line} is not one JSON value: {getattr(error, 'msg', error)}"
            ) from None


def _questions(items: Iterator[Any]) -> Iterator[Any]:
    """SQuAD nests them in paragraphs, and those in articles."""
    for item in items:
        if isinstance(item, dict) and isinstance(item.get("paragraphs"), list):
            for paragraph in item["paragraphs"]:
                for each in paragraph.get("qas", ()):
                    yield {name: (paragraph | each).get(name) for name in ("question", "context", "answers")}
        else:
            yield item


def of_json(path: Path, encoding: str | None) -> Table:
    _, first = next(text_lines(path, encoding), (0, "")) if path.suffix.lower() != ".json" else (0, "[")
    is_one_value = first in ("[", "{") or first.startswith("[{")
    name = listed_under(path, encoding) if is_one_value else None
    records = _json_lines(path, encoding)
    if name is not None:
        records = enumerate(_questions(json_items(path, encoding, name)), 1)
    return of_records(records, str(path), path.parent)


def _class_names(feature: Any) -> list[str] | None:
    """As Hugging Face's datasets describe a column of class numbers, or of lists of them."""
    if isinstance(feature, list) and feature:
        return _class_names(feature[0])
    return (
        (feature.get("names") or _class_names(feature.get("feature"))) if isinstance(feature, dict) else None
    )


@contextmanager
def _reading_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{path} is cut off, damaged or not a Parquet file: {describe(error, 120)}"
        ) from None


def _cells(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_decimal(column.type):
        return [cell if cell is None else float(cell) for cell in column.to_pylist()]
    is_plain = pyarrow.types.is_floating(column.type) or pyarrow.types.is_integer(column.type)
    return list(column.to_numpy().tolist() if is_plain and not column.null_count else column.to_pylist())


def _parquet_columns(path: Path, names: list[str], size: int) -> Iterator[list[tuple[Any, ...]]]:
    with _reading_parquet(path) as file:
        for batch in file.iter_batches(size, columns=names, use_threads=False):
            yield list(zip(*map(_cells, batch.columns), strict=True))


def _parquet_rows(path: Path, names: list[str], size: int, scratch: Path) -> Iterator[list[Any]]:
    """Arrow holds a few megabytes for each column that it reads, so a wide table is read in parts."""
    step = max(COLUMNS_AT_ONCE, len(names) // MOST_PARTS)
    first, *others = (_parquet_columns(path, names[n : n + step], size) for n in range(0, len(names), step))
    parts = [first, *(Spool(batches, scratch, str(path)) for batches in others)]
    for cells in zip(*map(itertools.chain.from_iterable, parts), strict=True):
        yield list(itertools.chain(*cells))


def of_parquet(path: Path, scratch: Path) -> Table:
    with _reading_parquet(path) as file:
        schema, details = file.schema_arrow, file.metadata
    limits.refuse_past(limits.SAMPLES, details.num_rows, str(path), "rows")
    unpacked = sum(details.row_group(group).total_byte_size for group in range(details.num_row_groups))
    limits.refuse_past(limits.ARRAY_BYTES, unpacked, f"{path}, unpacked,")
    size = min(max(PARQUET_BATCH_BYTES * details.num_rows // max(unpacked, 1), 1), 256)
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    names = {name: found for name, feature in features.items() if (found := _class_names(feature))}
    if not schema.names or len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} needs columns, each with a name of its own")
    rows = enumerate(_parquet_rows(path, schema.names, size, scratch), 1)
    return Table(str(path), schema.names, rows, path.parent, names)
