"""`export`."""

from typing import Any

from harness.exporting.exported import Exported
from harness.exporting.pipeline import bring_up_to_date
from harness.job.job import Job, open_job
from harness.options import parse_options
from harness.records.manifest import Manifest
from harness.rendering.pages import write_training


def export_first(
    job: Job, names: list[str] | None, timing: bool = False, only_onnx: bool = False
) -> Exported:
    exported = bring_up_to_date(job, names, timing, only_onnx)
    if exported.training:
        write_training(exported.training, job.reports)
    return exported


def export(model: Any = None, **options: Any) -> Manifest:
    """Write FP32 and INT8 files and check their parity; trains first where needed."""
    with open_job(model, parse_options("export", options)) as job:
        return export_first(job, job.options.variants).manifest
