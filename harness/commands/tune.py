"""`tune`."""

from typing import Any, Unpack

from harness.commands.export import export_first
from harness.commands.keywords import TuneKeywords, parse_options
from harness.commands.opening import open_model
from harness.core import InputError
from harness.evaluate.comparison import check_threads, choose_cells
from harness.evaluate.timing.schedule import USUAL_SECONDS
from harness.inputs.stages import Model, Workspace
from harness.records import Tuning
from harness.reporting.pages import write_tuning
from harness.runtimes.registry import missing_package, tuned_variants


def tune(model: Any = None, **options: Unpack[TuneKeywords]) -> Tuning:
    """Search for the fastest ONNX file that keeps parity, at each batch size and thread count."""
    parsed = parse_options("tune", options)
    check_threads(parsed)
    with open_model(model, parsed, Tuning) as (workspace, loaded):
        tuning = tune_first(workspace, loaded, parsed.seconds)
        assert tuning is not None
        return tuning


def tune_first(
    workspace: Workspace, model: Model, seconds: float | None, untuned_only: bool = False
) -> Tuning | None:
    options, variants = model.options, tuned_variants(model.options.runtime)
    variant = variants[0]
    if missing := missing_package(variant):
        raise InputError(f"{variant.name} {missing}")
    if options.data is None and (options.test_data is not None or not model.has_data):
        raise InputError("tuning needs --data: it calibrates on training rows and chooses on validation rows")
    exported = export_first(workspace, model, None, only_onnx=True)
    if not exported.data.signature.repeatable:
        raise InputError("the model draws random numbers, so no faster file could be checked against it")
    untuned = [each for each in exported.loadables() if not each.file.is_tuned]
    cells, _ = choose_cells(untuned, exported.data, options, USUAL_SECONDS)
    if untuned_only:
        done = [v for v in exported.manifest.variants if v.name == variant.name and v.status == "ok"]
        cells = [cell for cell in cells if not any(file.serves(cell) for file in done)]
    if not cells:
        return None
    from harness.optimize.search.run import run_search  # a plain comparison should not wait for onnx-ir

    tuning = run_search(workspace, exported, variants, cells, seconds)
    write_tuning(tuning, workspace.reports)
    return tuning
