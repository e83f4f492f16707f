"""Writes each kind of page, with its record and plots, all at once."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from harness.core.imports import without_collecting
from harness.core.output_folder import OutputFolder
from harness.records import Explanation, Joint, Results, Stored, Timing, Training, Tuning
from harness.records.report_files import PAGES, REPORT, TIMINGS, foreign_files
from harness.reporting import short_pages
from harness.reporting.explanation_page import LAYER_PLOT, explanation_page
from harness.reporting.markup import Block, spreadsheet_text, to_markdown
from harness.reporting.results_page import LATENCY_PLOT, SPEEDUP_PLOT, results_page
from harness.reporting.tuning_page import trade_off_plot, tuning_page

CSV_COLUMNS = [name for name in Timing.model_fields if not name.startswith(("process_", "versus_"))]


def import_ahead() -> None:
    with without_collecting():
        import pandas  # noqa: F401

        from harness.reporting import plots  # noqa: F401


@contextmanager
def _page(
    folder: OutputFolder, blocks: Iterable[Block], record: Stored, with_json: bool = True
) -> Iterator[tuple[Path, ModuleType]]:
    from harness.reporting import plots  # matplotlib is slow to import, and a repeated export draws nothing

    with folder.locked(), folder.staging() as staging, warnings.catch_warnings():
        folder.refuse_to_replace(foreign_files(folder.path, type(record)))
        warnings.filterwarnings("ignore", "Glyph .* missing")
        (staging / PAGES[type(record)].name).write_text(to_markdown(blocks), encoding="utf-8")
        if with_json:
            record.write(staging)
        yield staging, plots
        folder.publish(remove=PAGES[Results].plots if isinstance(record, Results) else ())


def write_results(results: Results, folder: OutputFolder, with_json: bool = True) -> Results:
    import pandas

    with _page(folder, results_page(results), results, with_json) as (staging, plots):
        table = pandas.DataFrame([timing.model_dump() for timing in results.timings], columns=CSV_COLUMNS)
        table["variant"] = table["variant"].map(spreadsheet_text)
        table = table if len(results.lengths) > 1 else table.drop(columns="sequence_length")
        table.to_csv(staging / TIMINGS, index=False, float_format="%.6g")
        if results.timings:
            longest = results.at_length(results.lengths[-1])
            plots.plot_speedups(longest, staging / SPEEDUP_PLOT)
            plots.plot_latencies(longest, staging / LATENCY_PLOT)
        if results.explanation:
            plots.plot_layers(results.explanation, staging / LAYER_PLOT)
    results.report = folder.path / REPORT
    return results


def write_training(training: Training, folder: OutputFolder) -> None:
    with _page(folder, short_pages.training_page(training), training) as (staging, plots):
        plots.plot_curve(training, staging / short_pages.CURVE_PLOT)
        plots.plot_confusion(training, staging / short_pages.CONFUSION_PLOT)


def write_explanation(explanation: Explanation, folder: OutputFolder) -> None:
    with _page(folder, explanation_page(explanation), explanation) as (staging, plots):
        plots.plot_layers(explanation, staging / "explain.png")


def write_tuning(tuning: Tuning, folder: OutputFolder) -> None:
    with _page(folder, tuning_page(tuning), tuning) as (staging, plots):
        for tuned in tuning.files:
            plots.plot_trade_off(tuned, staging / trade_off_plot(tuning.variant, tuned.batch, tuned.threads))


def write_joint(joint: Joint, folder: OutputFolder) -> Joint:
    with _page(folder, short_pages.joint_page(joint), joint):
        joint.report = folder.path / REPORT
    return joint
