"""A page is a list of blocks of plain text. Only here does it become markup, so users' text stays text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

NOTHING = "–"

MARKDOWN_SIGNS = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )")
BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(µs|ms|s|dB|[kMG]?B) +\|)")
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Text:
    text: str
    strong: bool = False


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Table:
    rows: list[dict[str, Any]]
    text_columns: int = 1  # those after them hold figures
    folded_as: str = ""  # a long table starts closed, under this line

    def filled_rows(self) -> list[dict[str, str]]:
        """Without the columns that hold nothing."""
        known = dict.fromkeys(key for row in self.rows for key in row)
        columns = [key for key in known if any(row.get(key, "") not in ("", NOTHING) for row in self.rows)]
        return [{column: str(row.get(column, NOTHING)) for column in columns} for row in self.rows]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = ""
    folded_as: str = ""


@dataclass(frozen=True)
class Picture:
    file: str
    description: str


Block = Heading | Text | Bullets | Table | Code | Picture


def printable(text: object) -> str:
    return CONTROLS.sub(" ", str(text))


def escape(text: object) -> str:
    escaped = MARKDOWN_SIGNS.sub(lambda sign: "\\" + sign[0], printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def spreadsheet_text(text: str) -> str:
    return f"'{text}" if text.startswith(FORMULA_STARTS) else text


def _table(table: Table) -> str:
    import pandas  # only pages need it, and the terminal should not wait for it

    rows = [{escape(key): escape(value) for key, value in row.items()} for row in table.filled_rows()]
    alignment = ["left" if index < table.text_columns else "right" for index in range(len(rows[0]))]
    text = pandas.DataFrame(rows).to_markdown(index=False, disable_numparse=True, colalign=alignment)
    return _folded(BEFORE_A_UNIT.sub("\N{NO-BREAK SPACE}", text), table.folded_as)


def _folded(markdown: str, summary: str) -> str:
    folded = f"<details><summary>{escape(summary)}</summary>\n\n{markdown}\n\n</details>"
    return folded if summary else markdown


def _markdown(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {escape(text)}"
        case Text(text, strong):
            return f"**{escape(text)}**" if strong else escape(text)
        case Bullets(items):
            return "\n".join(f"- {escape(item)}" for item in items)
        case Table(rows):
            return _table(block) if rows else ""
        case Code(text, language):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return _folded(f"{fence}{language}\n{text}\n{fence}", block.folded_as)
        case Picture(file, description):
            return f"![{description}]({file})"


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_markdown, blocks))) + "\n"
