"""The short form of each result."""

from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText
from tabulate import tabulate

from harness import records
from harness.reporting import numbers, short_pages
from harness.reporting.explanation_page import explanation_page
from harness.reporting.findings import findings
from harness.reporting.layers_page import layer_blocks
from harness.reporting.markup import Block, Bullets, Code, Heading, Table, Text, printable
from harness.reporting.results_page import by_batch
from harness.reporting.tuning_page import tuning_summary
from harness.reporting.verdict import verdict

UNWRAPPED = 400  # columns, for a pipe or a log
MOST_DRAWN_ROWS = 500  # Rich takes a millisecond for each


def _results(results: records.Results) -> Iterator[Block]:
    def time_and_speedup(row: records.Timing) -> str:
        digits = numbers.digits_of(row)
        return f"{numbers.duration(row.median_us, digits)} {numbers.times(row.speedup, digits):>5}×"

    yield from verdict(results)
    yield by_batch(results, time_and_speedup)
    yield Bullets(list(findings(results)))


SHORT_FORMS: dict[type, Any] = {
    records.Results: _results,
    records.Training: short_pages.training_page,
    records.Manifest: short_pages.manifest_page,
    records.Inspection: layer_blocks,
    records.Predictions: short_pages.predictions_page,
    records.Explanation: explanation_page,
    records.Tuning: tuning_summary,
    records.Joint: short_pages.joint_summary,
}


def _table(table: Table) -> RichTable:
    rows, drawn = table.filled_rows(), RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        side: Any = "left" if index < table.text_columns else "right"
        drawn.add_column(RichText(printable(heading)), justify=side, overflow="fold")
    for row in rows:
        drawn.add_row(*(RichText(printable(value)) for value in row.values()))
    return drawn


def show(result: Any) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = UNWRAPPED
    for block in SHORT_FORMS[type(result)](result):
        match block:
            case Heading(text) | Text(text, strong=True):
                console.print(printable(text), style="bold")
            case Text(text):
                console.print(printable(text))
            case Code(text, language) if not block.folded_as:
                console.print(f"```{language}\n{text}\n```", soft_wrap=True)
            case Bullets(items):
                for item in items:
                    console.print(f"- {printable(item)}")
            case Table(rows) if len(rows) > MOST_DRAWN_ROWS and not block.folded_as:
                cells = [{key: printable(value) for key, value in row.items()} for row in block.filled_rows()]
                print(tabulate(cells, "keys", disable_numparse=True))
            case Table(rows) if rows and not block.folded_as:
                console.print(_table(block))
    if report := getattr(result, "report", None):
        console.print(f"Report: {printable(report)}", soft_wrap=True)
