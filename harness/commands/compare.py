"""`compare`."""

from time import perf_counter
from typing import Any

from harness.analysis.explanation import explain_briefly
from harness.commands.export import export_first
from harness.commands.tune import tune_first
from harness.comparison.ready import is_ready_file, open_ready_files
from harness.comparison.run import check_threads, run_comparison
from harness.job.job import Job, open_job
from harness.options import parse_options
from harness.records.results import Results
from harness.records.tuning import Tuning
from harness.rendering.pages import import_ahead, write_results
from harness.runtimes.registry import ORT_TUNED


def compare(*models: Any, **options: Any) -> Results:
    """Check parity, time every variant and write the report; exports first where needed.

    Several ONNX files are compared as they are, against the first.
    """
    given = list(models[0]) if len(models) == 1 and isinstance(models[0], list | tuple) else list(models)
    return run_compare(given, options, write=True)


def run_compare(models: list[Any], options: dict[str, Any], write: bool = False) -> Results:
    """A sweep writes the report itself."""
    start, parsed = perf_counter(), parse_options("compare", options)
    check_threads(parsed)

    def finish(results: Results, job: Job) -> Results:
        if results.noise:
            results.noise.wall_seconds = perf_counter() - start
        return write_results(results, job.reports) if write else results

    if len(models) > 1 or (models and is_ready_file(models[0])):
        with open_ready_files(models, parsed) as (job, contenders):
            return finish(run_comparison(job, contenders, [each.result for each in contenders], models), job)
    with open_job(models[0] if models else None, parsed, Results, *([Tuning] if parsed.tune else [])) as job:
        names = parsed.variants
        if parsed.tune:
            names = names and [*names, ORT_TUNED]
            tune_first(job, job.options.changed(seconds=None), untuned_only=True)
            job.start_again()
        exported = export_first(job, names, timing=True)
        results = run_comparison(job, exported.contenders(), exported.shown, [job.model.label], exported)
        results.explanation = explain_briefly(exported, results, meanwhile=import_ahead)
        return finish(results, job)
