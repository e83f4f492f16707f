"""`explain`."""

from typing import Any, Unpack

from harness.commands.export import export_first
from harness.commands.keywords import ExplainKeywords, parse_options
from harness.commands.opening import open_model
from harness.core import InputError, VariantError
from harness.evaluate.comparison import check_threads
from harness.optimize.explaining.explanation import BY_PREFERENCE, add_accuracy, explain_speed
from harness.records import Cell, Explanation
from harness.reporting.pages import write_explanation
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant


def explain(model: Any = None, **options: Unpack[ExplainKeywords]) -> Explanation:
    """Say where a variant loses time and accuracy, and what would fix it."""
    parsed = parse_options("explain", options)
    check_threads(parsed)
    name = parsed.variant or BY_PREFERENCE[0].name
    if not find_variant(name).runtime.is_onnxruntime:
        raise InputError(f"explain reads the graph that onnxruntime runs, so it cannot take {name}")
    if len(parsed.batch or ()) > 1 or len(parsed.threads or ()) > 1:
        raise InputError("explain takes one batch size and one thread count")
    with open_model(model, parsed, Explanation) as (workspace, loaded):
        exported = export_first(workspace, loaded, [ORT_FP32.name, name], timing=True)
        (batch,), (threads,) = parsed.batch or [1], parsed.threads or [1]
        cell = Cell(exported.data.signature.fixed_batch or batch, threads)
        wanted = [result for result in exported.shown if result.name == name]
        for result in (next(r for r in exported.shown if r.name == ORT_FP32.name), wanted[0]):
            if not result.runs or (result.name == ORT_FP32.name and result.status != "ok"):
                kind = InputError if result.status == "skipped" else VariantError
                raise kind(f"{result.name} cannot be used: {result.reason}")
        if (chosen := next((each for each in wanted if each.runs and each.serves(cell)), None)) is None:
            raise InputError(f"{name} has no file for --batch {cell.batch} --threads {threads}; run `tune`")
        explanation = explain_speed(workspace, exported, exported.loadable(chosen), cell)
        if not chosen.is_fp32 and not chosen.is_tuned and len(exported.data.splits.validation):
            explanation = add_accuracy(workspace, exported, explanation)
        write_explanation(explanation, workspace.reports)
        return explanation
