"""CSV and its kin as people save them: any separator, with titles and empty rows."""

import csv
import io
import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from harness.core import InputError, limits
from harness.core.storage import not_text, open_text
from harness.inputs.data.tables.table import ROWS_SNIFFED, Row, Table, key, number

SEPARATORS = ("\t", ";", "|", ",")
LABEL_NAMES = ("labels", "label")


@dataclass(frozen=True)
class Delimited:
    source: str
    opened: Callable[[], AbstractContextManager[TextIO]]
    folder: Path = Path()

    @classmethod
    def of_file(cls, path: Path, encoding: str | None) -> Delimited:
        with open_text(path, encoding) as file:
            if "\0" in file.read(4096):
                raise not_text(path, encoding)
        return cls(str(path), partial(open_text, path, encoding), path.parent)

    @classmethod
    def of_text(cls, text: str, source: str) -> Delimited:
        return cls(source, partial(io.StringIO, text))

    def rows(self, separator: str, **dialect: Any) -> Iterator[Row]:
        """Those that hold anything."""
        csv.field_size_limit(max(limits.CELL_CHARACTERS, csv.field_size_limit()))
        with self.opened() as file:
            reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True, **dialect), 0
            try:
                for cells in reader:
                    cells, line = [cell.strip() for cell in cells], reader.line_num
                    if any(cells):
                        yield line, cells
            except csv.Error as error:
                fault = "a quotation mark is out of place, or not closed"
                if "limit" in str(error):
                    fault = f"a cell has more than the limit of {limits.CELL_CHARACTERS:,} characters"
                raise InputError(f"{self.source}, row {line + 1}: {fault}") from None

    def start(self, separator: str) -> list[Row]:
        return [
            (line, _trimmed(cells)) for line, cells in itertools.islice(self.rows(separator), ROWS_SNIFFED)
        ]


def _trimmed(cells: list[str], width: int = 0) -> list[str]:
    while len(cells) > width and not cells[-1]:
        cells.pop()
    return cells


def _text_rows(text: Delimited, separator: str, after: int, header: list[str], width: int) -> Iterator[Row]:
    """Text is often saved without quoting, and its quotation marks are then its own."""

    def body(**dialect: Any) -> Iterator[Row]:
        rows = (
            (line, _trimmed(cells, width)) for line, cells in text.rows(separator, **dialect) if line > after
        )
        return (row for row in rows if width == 1 or row[1] != header)

    try:
        deque(body(strict=True), 0)
    except InputError:
        is_unquoted = separator == "\t" or not all(
            cells[0].startswith('"') for _, cells in text.start("\0")[-3:]
        )
        if not is_unquoted or any(len(cells) != width for _, cells in body(quoting=csv.QUOTE_NONE)):
            raise
        return body(quoting=csv.QUOTE_NONE)
    return body()


def with_header(text: Delimited, known: Collection[str]) -> Table | None:
    """Where one of the first rows has one of these headings. Those above it are titles."""
    found = []
    for separator in reversed(SEPARATORS):
        rows = text.start(separator)
        for (line, cells), (_, below) in itertools.pairwise([*rows, (0, [])]):
            if matches := sum(key(cell) in known for cell in cells):
                is_title = len(cells) == 1 and len(below) > 1 and any(key(cell) in known for cell in below)
                if not is_title:
                    found.append(((matches, -line, len(cells)), separator, cells))
                    break
    if not found:
        return None
    (_, line, _), separator, header = max(found, key=lambda each: each[0])
    return Table(text.source, header, _text_rows(text, separator, -line, header, len(header)), text.folder)


def by_position(text: Delimited, has_header: bool) -> Table:
    """With the separator that gives the most rows of one width."""

    def usual(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in text.start(separator) if len(cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    separator = max(SEPARATORS, key=lambda each: usual(each)[0])
    width = usual(separator)[1]
    line, cells = next((row for row in text.start(separator) if len(row[1]) == width), (1, []))
    header = cells if has_header else []
    return Table(
        text.source, header, _text_rows(text, separator, line - (not header), header, width), text.folder
    )


def _count_numbers(cells: list[str]) -> int:
    return sum(number(cell) is not None for cell in cells)


def _number_rows(text: Delimited, separator: str) -> Iterator[Row]:
    return ((line, _trimmed(cells)) for line, cells in text.rows(separator) if not cells[0].startswith("# "))


def _share_of_numbers(text: Delimited, separator: str) -> float:
    rows = itertools.islice(_number_rows(text, separator), ROWS_SNIFFED)
    return sum(_count_numbers(cells[:200]) / len(cells[:200]) for _, cells in rows if len(cells) > 1)


def _is_header(cells: list[str]) -> bool:
    counting = [cell for cell in cells if cell] == [str(place) for place in range(sum(map(bool, cells)))]
    named = any(cell.lower() in LABEL_NAMES for cell in cells)
    return named or not _count_numbers(cells) or (counting and len(cells) > 10)


def of_numbers(text: Delimited) -> Table:
    """With the separator that leaves the largest share of the cells as numbers. The header is optional."""
    source, rows = (
        text.source,
        _number_rows(text, max((*SEPARATORS, " "), key=partial(_share_of_numbers, text))),
    )
    start = list(itertools.islice(rows, ROWS_SNIFFED))
    widths = Counter(len(cells) for _, cells in start if not _is_header(cells) and _count_numbers(cells))
    if not widths:
        advice = "For text, name a tokenizer with --processor hf:NAME"
        raise InputError(f"{source} holds no rows of numbers. {advice}")
    width = max(widths, key=lambda each: (widths[each], each))
    header: list[str] = []
    while True:
        line, cells = start[0]
        is_mostly_text = number(cells[0]) is None and 2 * _count_numbers(cells) <= len(cells)
        if not (len(cells) != width and is_mostly_text) and not _is_header(cells):
            break
        if any(cell.lower() in LABEL_NAMES for cell in cells) and len(cells) > 1 and len(cells) != width:
            if len(cells) < width:
                raise InputError(f"{source}, row {line} has {len(cells)} headings for {width} columns")
            header = cells  # the last columns are empty
        header = cells if len(cells) == width else header
        del start[0]
        if not start:
            raise InputError(f"{source} holds no rows of numbers")

    def body() -> Iterator[Row]:
        for line, cells in itertools.chain(start, rows):
            if not header and len(cells) != width:
                raise InputError(
                    f"{source}, row {line} has {len(cells)} values, where the other rows have {width}"
                )
            if cells != header:
                yield line, cells + [""] * (len(header) - len(cells) if len(cells) >= width else 0)

    return Table(source, header, body(), text.folder)
