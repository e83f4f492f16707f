"""`tune`."""

from typing import Any

from harness.commands.export import export_first
from harness.comparison.run import check_threads, choose_cells
from harness.errors import InputError
from harness.job.job import Job, open_job
from harness.measure.schedule import USUAL_SECONDS
from harness.options import Options, parse_options
from harness.records.tuning import Tuning
from harness.rendering.pages import write_tuning
from harness.runtimes.registry import TUNED, find_variant, missing_package


def tune(model: Any = None, **options: Any) -> Tuning:
    """Search for the fastest ONNX file that keeps parity, at each batch size and thread count."""
    parsed = parse_options("tune", options)
    check_threads(parsed)
    with open_job(model, parsed, Tuning) as job:
        tuning = tune_first(job, job.options)
        assert tuning is not None
        return tuning


def tune_first(job: Job, options: Options, untuned_only: bool = False) -> Tuning | None:
    variant = find_variant(TUNED[options.runtime])
    if missing := missing_package(variant):
        raise InputError(f"{variant.name} {missing}")
    if options.data is None and (options.test_data is not None or not job.has_data):
        raise InputError("tuning needs --data: it calibrates on training rows and chooses on validation rows")
    exported = export_first(job, None, only_onnx=True)
    cells = choose_cells(job, [c for c in exported.contenders() if c.result.batch is None], USUAL_SECONDS, [])
    done = {
        (v.batch, v.threads)
        for v in exported.manifest.variants
        if v.name == variant.name and v.status == "ok"
    }
    if not (cells := [cell for cell in cells if not untuned_only or cell not in done]):
        return None
    # Imported late: a comparison that does not tune should not wait for the graph libraries.
    from harness.tuning.run import run_search

    tuning = run_search(exported, variant, cells, options.seconds)
    write_tuning(tuning, job.reports)
    return tuning
