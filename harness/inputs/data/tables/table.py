"""A table of any format, and its cells."""

import ast
import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.core import InputError, nearest, some

ROWS_SNIFFED = 50
DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
ROW_NUMBERS = re.compile(r"|unnamed:_0|index|idx|id|row_?id|#|index_level_\d")

Row = tuple[int, list[Any]]  # its line number, and its cells


def key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", heading).casefold()).strip("_")


def number(cell: Any) -> float | None:
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float) else None
    cell = cell.replace("\N{MINUS SIGN}", "-")
    try:
        plain = cell.replace(",", ".") if DECIMAL_COMMA.fullmatch(cell) else cell
        return None if "_" in cell else float(plain)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(cell.lower())


def unpacked(cell: Any) -> Any:
    """pandas writes a list or a dict into a CSV file as Python prints it, and an array without commas."""
    if isinstance(cell, str) and cell[:1] + cell[-1:] in ("[]", "{}"):
        with_commas = (
            cell if "," in cell.replace("','", "") else re.sub(r"(?<=[\d.'\"])\s+(?=[-\d'\"])", ",", cell)
        )
        with suppress(ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
            return ast.literal_eval(with_commas)
    return cell


@dataclass
class Table:
    source: str
    headings: list[str]  # empty where it has no header
    rest: Iterator[Row]
    folder: Path = Path()  # from which the files that it names are found
    class_names: dict[str, list[str]] = field(default_factory=dict)  # of the numbers in a column

    @cached_property
    def start(self) -> list[Row]:
        if not (rows := list(itertools.islice(self.rest, ROWS_SNIFFED))):
            raise InputError(f"{self.source} holds no rows")
        return rows

    @cached_property
    def keys(self) -> list[str]:
        return [key(heading) for heading in self.headings]

    @property
    def width(self) -> int:
        return len(self.headings or self.start[0][1])

    def rows(self) -> Iterator[Row]:
        """This can be done once."""
        for line, cells in itertools.chain(self.start, self.rest):
            if len(cells) != self.width:
                others = "the header has" if self.headings else "the other rows have"
                raise InputError(f"{self.place(line)} has {len(cells)} values, where {others} {self.width}")
            yield line, cells

    def first_cells(self, column: int) -> list[Any]:
        return [cells[column] for _, cells in self.start if column < len(cells)]

    def place(self, line: int) -> str:
        return f"{self.source}, row {line}"

    def name(self, column: int) -> str:
        return (self.headings and self.headings[column]) or str(column + 1)

    def names(self, columns: Any = None) -> str:
        return some([self.name(column) for column in (range(self.width) if columns is None else columns)], 12)

    def find(self, *names: str) -> int | None:
        """The column that has the first of these names, in any letter case."""
        for name in names:
            found = [column for column, heading in enumerate(self.headings) if heading == name]
            found = found or [column for column, own in enumerate(self.keys) if own == key(name)]
            if len(found) > 1:
                raise InputError(f"{self.source} has several columns named {name}")
            if found:
                return found[0]
        return None

    def column(self, name: str) -> int:
        """By its heading, or by its place from 1."""
        if (found := self.find(name)) is not None:
            return found
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        advice = (
            nearest(name, self.headings) if self.headings else f"it has no header, so give 1 to {self.width}"
        )
        raise InputError(f"{self.source} has no column {name!r}; {advice}")

    def numbers_rows(self, column: int) -> bool:
        return bool(self.keys and ROW_NUMBERS.fullmatch(self.keys[column]))
