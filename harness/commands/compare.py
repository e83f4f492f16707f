"""`compare`."""

from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any, Unpack

from harness.commands.export import export_first
from harness.commands.keywords import CompareKeywords, parse_options
from harness.commands.opening import open_model
from harness.commands.ready_files import compare_ready_files, is_ready_file, name_ready_files
from harness.commands.results import command_line, gather_results
from harness.commands.tune import tune_first
from harness.core import VariantError
from harness.core.options import folder_name
from harness.evaluate.comparison import check_threads, run_comparison
from harness.inputs.stages import Workspace
from harness.optimize.explaining.explanation import explain_briefly
from harness.optimize.exporting.exported import Exported, store
from harness.records import Results, Tuning
from harness.reporting.pages import import_ahead, write_results
from harness.runtimes.onnxruntime import ORT_TUNED


def compare(*models: Any, **options: Unpack[CompareKeywords]) -> Results:
    """Check parity, time every variant and write the report; exports first where needed.

    Several ONNX files are compared as they are, against the first.
    """
    given = list(models[0]) if len(models) == 1 and isinstance(models[0], list | tuple) else list(models)
    return run_compare(given, options, write=True)


def run_compare(models: list[Any], options: Mapping[str, Any], write: bool = False) -> Results:
    """A sweep writes the report itself."""
    start, parsed = perf_counter(), parse_options("compare", options)
    check_threads(parsed)

    def finish(results: Results, workspace: Workspace) -> Results:
        if results.noise:
            results.noise.wall_seconds = perf_counter() - start
        return write_results(results, workspace.reports) if write else results

    if len(models) > 1 or (models and is_ready_file(models[0])):
        paths = name_ready_files(models, parsed)
        named = parsed.changed(name=parsed.name or folder_name("-vs-".join(paths)))
        with open_model(models[0], named, Results, exports=False) as (workspace, model):
            results = compare_ready_files(workspace, model, paths)
            results.command = command_line(model, parsed, models)
            return finish(results, workspace)
    pages = (Results, Tuning) if parsed.tune else (Results,)
    with open_model(models[0] if models else None, parsed, *pages) as (workspace, model):
        names = parsed.variants
        if parsed.tune:
            names = names and [*names, ORT_TUNED.name]
            tune_first(workspace, model, None, untuned_only=True)
        exported = export_first(workspace, model, names, timing=True)
        return finish(_compare_exported(workspace, exported), workspace)


def _compare_exported(workspace: Workspace, exported: Exported) -> Results:
    model, loadables = exported.model, exported.loadables()
    comparison = run_comparison(exported.shown, loadables, exported.data, model.options)
    passed = {variant.key for variant in exported.shown if variant.status == "ok"}
    rejected = {v.key: v for v in comparison.variants if v.status == "rejected" and v.key in passed}
    if rejected and exported.folder == workspace.exports.path:
        exported = store(workspace, exported, list(rejected.values()), exported.folder)
        renamed = {v.key: v for v in exported.manifest.variants if v.key in rejected}
        comparison = replace(comparison, variants=[renamed.get(v.key, v) for v in comparison.variants])
    results = gather_results(comparison, loadables, model, exported.data, model.options.variants)
    results.command = command_line(model, model.options, [model.label])
    results.export_folder, results.inspection = str(exported.manifest.folder), exported.manifest.inspection
    results.notes += exported.notes
    try:
        results.explanation = explain_briefly(workspace, exported, results, meanwhile=import_ahead)
    except VariantError as error:
        results.notes.append(f"The layers could not be profiled: {error}")
    workspace.workers.close()
    return results
