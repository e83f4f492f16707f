"""Delimited tables as people save them: a sample per row, with the label last or in a `label` column."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from harness.core import Array, InputError
from harness.inputs.data.arrays import LABEL_NAMES, read_arrays
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples

SEPARATORS = ("\t", ";", "|", ",", " ")
ROWS_SNIFFED = 50
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
INDEX_HEADINGS = ("", "unnamed: 0")

Row = tuple[int, list[str]]  # its line number, and its cells


def split_rows(text: str, separator: str, source: str, **dialect: Any) -> Iterator[Row]:
    """The rows that hold anything, without their empty cells at the end."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, **dialect)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{source}, row {reader.line_num}: {error}") from None


def _without_comments(text: str, separator: str, source: str) -> Iterator[Row]:
    return (row for row in split_rows(text, separator, source) if not row[1][0].startswith("# "))


def _number(cell: str) -> float | None:
    cell = cell.replace("\N{MINUS SIGN}", "-")
    try:
        plain = cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell
        return None if "_" in cell else float(plain)
    except ValueError:
        return None


def _count_numbers(cells: list[str]) -> int:
    return sum(_number(cell) is not None for cell in cells)


def _separator(text: str, source: str) -> str:
    """The one that leaves the largest share of the cells as numbers."""
    start = "".join(itertools.islice((line for line in io.StringIO(text) if line.strip()), ROWS_SNIFFED))

    def score(separator: str) -> float:
        rows = [cells for _, cells in _without_comments(start[-100_000:], separator, source)]
        shares = [_count_numbers(cells) / len(cells) for cells in rows if len(cells) > 1]
        return sum(shares)

    return max(SEPARATORS, key=score)


def _is_header(cells: list[str]) -> bool:
    counting = [cell for cell in cells if cell] == [str(number) for number in range(sum(map(bool, cells)))]
    named = any(cell.lower() in LABEL_NAMES for cell in cells)
    return named or not _count_numbers(cells) or (counting and len(cells) > 10)


def _body(text: str, source: str) -> tuple[list[str] | None, int, Iterator[Row]]:
    """The header, the width, and the rows below any title and header."""
    rows = _without_comments(text, _separator(text, source), source)
    start = list(itertools.islice(rows, ROWS_SNIFFED))
    widths = Counter(len(cells) for _, cells in start if not _is_header(cells) and _count_numbers(cells))
    if not widths:
        raise InputError(f"{source} holds no rows of numbers")
    width = max(widths, key=lambda each: (widths[each], each))
    header = None
    while True:
        cells = start[0][1]
        is_mostly_text = _number(cells[0]) is None and 2 * _count_numbers(cells) <= len(cells)
        is_title = len(cells) != width and is_mostly_text
        if not is_title and not _is_header(cells):
            break
        if any(cell.lower() in LABEL_NAMES for cell in cells) and len(cells) > 1 and len(cells) != width:
            if len(cells) < width:
                raise InputError(f"{source}, row {start[0][0]} has {len(cells)} headings for {width} columns")
            cells = cells[:width]  # the last columns are empty
        header = cells if len(cells) == width else header
        del start[0]
        if not start:
            raise InputError(f"{source} holds no rows of numbers")
    return header, width, (row for row in itertools.chain(start, rows) if row[1] != header)


def _values(cells: list[str], place: str) -> Array:
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([math.nan if (number := _number(cell)) is None else number for cell in cells])
    if not np.isfinite(values).all():
        cell = cells[int(np.flatnonzero(~np.isfinite(values))[0])]
        raise InputError(f"{place}: {cell!r} is not a finite number" if cell else f"{place}: a cell is empty")
    return values


def read_table(text: str, source: str, model: ModelInputs) -> list[Samples]:
    header, width, rows = _body(text, source)
    headings = [cell.lower() for cell in header or ()]
    first = 1 if headings and headings[0] in INDEX_HEADINGS else 0  # the row numbers that pandas writes
    named = next((column for column, heading in enumerate(headings) if heading in LABEL_NAMES), None)
    shape = model.only_input(f"the table {source}").fixed_shape
    wanted = math.prod(shape) if shape else None
    label_column = width - 1 if named is None and width - first not in (wanted, 1) else named
    lines, features, labels = [], [], []
    columns: list[int] = []
    commas: dict[bool, str] = {}  # a cell with one, by whether it could be a thousands separator
    for line, cells in rows:
        place = f"{source}, row {line}"
        if len(cells) != width:
            raise InputError(f"{place} has {len(cells)} values, where the other rows have {width}")
        if label_column is not None and not (label := cells.pop(label_column)):
            raise InputError(f"{place}: the label is empty")
        if not columns:
            columns = list(range(first, len(cells)))
            numeric = [column for column in columns if _number(cells[column]) is not None]
            if named is not None and len(numeric) == wanted:  # the others are notes or file names
                columns = numeric
        cells = [cells[column] for column in columns]
        if "," in "".join(cells):
            commas |= {bool(THOUSANDS.fullmatch(cell)): f"{place}: {cell!r}" for cell in cells if "," in cell}
        features.append(_values(cells, place))
        if label_column is not None:
            labels.append(label)
        lines.append(line)
    if set(commas) == {True}:
        message = f"{commas[True]} could hold a decimal comma or a thousands separator; write it plainly"
        raise InputError(message)
    table = np.stack(features)
    if wanted and table.shape[1] != wanted:
        message = f"{source}, row {lines[0]} has {width} values; the model takes {wanted}, then a label"
        raise InputError(message)
    if label_column is None:
        return read_arrays({"": table}, source, model, lines)
    numbers = [_number(label) for label in labels]
    if None not in numbers:
        readings = read_arrays({"": table, "labels": np.array(numbers)}, source, model, lines)
        if named is None and not wanted:  # the model may want the last column too
            readings += read_arrays({"": np.column_stack([table, np.array(numbers)])}, source, model, lines)
        return readings
    if 2 * numbers.count(None) < len(numbers):
        row = numbers.index(None)
        message = f"{source}, row {lines[row]}: the label {labels[row]!r} is not a number, as the others are"
        raise InputError(message)
    return read_arrays({"": table, "labels": np.array(labels)}, source, model, lines)
