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
from harness.rendering.pages import write_results


def compare(*models: Any, **options: Any) -> Results:
    """Check parity, time every variant and write the report; exports first where needed.

    Several ONNX files are compared as they are, against the first.
    """
    start, parsed = perf_counter(), parse_options("compare", options)
    check_threads(parsed)
    given = list(models[0]) if len(models) == 1 and isinstance(models[0], list | tuple) else list(models)
    if len(given) > 1 or (given and is_ready_file(given[0])):
        with open_ready_files(given, parsed) as (job, contenders):
            results = run_comparison(job, contenders, [contender.result for contender in contenders], given)
            return _write(results, job, start)
    with open_job(given[0] if given else None, parsed) as job:
        if parsed.tune:
            tune_first(job, job.options.changed(seconds=None), untuned_only=True)
            job.start_again()
        exported = export_first(job, job.options.variants, timing=True)
        results = run_comparison(job, exported.contenders(), exported.shown, [job.model.label], exported)
        results.explanation = explain_briefly(exported, results)
        return _write(results, job, start)


def _write(results: Results, job: Job, start: float) -> Results:
    if results.noise:
        results.noise.wall_seconds = perf_counter() - start
    return write_results(results, job.reports)
