"""`explain`."""

from typing import Any

from harness.analysis.explanation import BY_PREFERENCE, add_accuracy, explain_speed
from harness.commands.export import export_first
from harness.comparison.run import check_threads
from harness.errors import InputError, VariantError
from harness.job.job import open_job
from harness.measure.lanes import Cell
from harness.options import parse_options
from harness.records.explanation import Explanation
from harness.rendering.pages import write_explanation
from harness.runtimes.registry import ORT_FP32, ORT_LOADER, find_variant


def explain(model: Any = None, **options: Any) -> Explanation:
    """Say where a variant loses time and accuracy, and what would fix it."""
    parsed = parse_options("explain", options)
    check_threads(parsed)
    name = parsed.variant or BY_PREFERENCE[0]
    if find_variant(name).loader != ORT_LOADER:
        raise InputError(f"explain reads the graph that onnxruntime runs, so it cannot take {name}")
    if len(parsed.batch or ()) > 1 or len(parsed.threads or ()) > 1:
        raise InputError("explain takes one batch size and one thread count")
    with open_job(model, parsed, Explanation) as job:
        exported = export_first(job, [ORT_FP32, name], timing=True)
        cell = Cell(job.signature.fixed_batch or (parsed.batch or [1])[0], (parsed.threads or [1])[0])
        wanted = [result for result in exported.shown if result.name == name]
        for result in (next(r for r in exported.shown if r.name == ORT_FP32), wanted[0]):
            if not result.runs or (result.name == ORT_FP32 and result.status != "ok"):
                kind = InputError if result.status == "skipped" else VariantError
                raise kind(f"{result.name} cannot be used: {result.reason}")
        contender = next((c for result in wanted if (c := exported.contender(result)).enters(cell)), None)
        if contender is None:
            raise InputError(
                f"{name} has no file for --batch {cell.batch} --threads {cell.threads}; run `tune`"
            )
        explanation = explain_speed(exported, contender, cell)
        if (
            contender.result.precision == "lower"
            and contender.result.batch is None
            and len(job.splits.validation)
        ):
            explanation = add_accuracy(exported, explanation)
        write_explanation(explanation, job.reports)
        return explanation
