"""The files that each kind of record comes with in a report folder, and how the harness knows its own."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness.records.base import Stored
from harness.records.explanation import Explanation
from harness.records.joint import Joint
from harness.records.results import Results
from harness.records.training import Training
from harness.records.tuning import Tuning

REPORT, TIMINGS = "report.md", "timings.csv"
REPORT_HEADING = r"# (.*: what to ship|The best variant for each model and CPU)$"
TIMINGS_HEADER = "variant,batch,threads,median_us,speedup,"


@dataclass(frozen=True)
class Page:
    name: str
    heading: str  # a pattern for its first line
    plots: tuple[str, ...] = ()  # globs


PAGES: dict[type[Stored], Page] = {
    Results: Page(REPORT, REPORT_HEADING, ("speedup.png", "latency.png", "layers.png")),
    Joint: Page(REPORT, REPORT_HEADING),
    Training: Page("training.md", r"# .*: training$", ("learning-curve.png", "confusion-matrix.png")),
    Explanation: Page("explain.md", r"# .* loses time and accuracy$", ("explain.png",)),
    Tuning: Page("tune.md", r"# .*: \w+-tuned$", ("*-tuned-b[0-9]*-t[0-9]*.png",)),
}


def _starts_with(path: Path, pattern: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return re.match(pattern, file.readline(2**14)) is not None


def foreign_files(folder: Path, kind: type[Stored]) -> list[str]:
    """Those that a page of this kind would replace, and that the harness did not write."""
    page = PAGES[kind]
    is_own = {page.name: _starts_with(folder / page.name, page.heading)}
    is_own[kind.file_name] = kind.is_own(folder / kind.file_name)
    plots = [plot.name for pattern in page.plots for plot in folder.glob(pattern)]
    is_own |= dict.fromkeys(plots, any(is_own.values()))  # a plot is known by the page or record beside it
    if kind is Results:
        is_own[TIMINGS] = _starts_with(folder / TIMINGS, TIMINGS_HEADER)
    return [name for name, own in is_own.items() if not own and (folder / name).exists()]
