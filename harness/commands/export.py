"""`export`."""

from collections.abc import Mapping
from typing import Any, Unpack

from harness.commands.keywords import ExportKeywords, parse_options
from harness.commands.opening import open_model
from harness.inputs.stages import Model, Workspace
from harness.optimize.exporting.exported import Exported
from harness.optimize.exporting.pipeline import bring_up_to_date
from harness.records import Manifest
from harness.reporting.pages import write_training


def export_first(
    workspace: Workspace, model: Model, names: list[str] | None, timing: bool = False, only_onnx: bool = False
) -> Exported:
    exported = bring_up_to_date(workspace, model, names, timing, only_onnx)
    if exported.training:
        write_training(exported.training, workspace.reports)
    return exported


def export(model: Any = None, **options: Unpack[ExportKeywords]) -> Manifest:
    """Write FP32 and INT8 files and check their parity; trains first where needed."""
    return run_export(model, options)


def run_export(given: Any, options: Mapping[str, Any]) -> Manifest:
    with open_model(given, parse_options("export", options)) as (workspace, model):
        return export_first(workspace, model, model.options.variants).manifest
