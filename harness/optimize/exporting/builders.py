"""Runs the builders, two at a time where they are independent."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.core import Unavailable, VariantError, machine, progress
from harness.core.storage import refuse_full_disk
from harness.core.workers.process import Reply, WorkerModule
from harness.inputs.stages import Model, ModelData, Workspace
from harness.optimize.exporting import files
from harness.optimize.exporting.build_job import build_job, calibration_rows
from harness.records import Check, SizeRange, VariantFile
from harness.runtimes.base import FP32_FILE, Variant
from harness.runtimes.building import Built, run_builder
from harness.runtimes.onnxruntime import ORT_FP32

if TYPE_CHECKING:
    from harness.optimize.exporting import onnx_fp32
else:
    onnx_fp32 = WorkerModule("harness.optimize.exporting.onnx_fp32")

COPIES_WHILE_BUILDING = 12


class Made(NamedTuple):
    file: VariantFile
    failure: Check | None = None


def unmade(variant: Variant) -> VariantFile:
    return VariantFile(name=variant.name, precision_name=variant.precision)


def _turns(model: Model, variants: Sequence[Variant]) -> Iterable[tuple[Variant | None, ...]]:
    """The ONNX files follow one from another, and PyTorch's are made beside them."""
    from_onnx = sorted((v for v in variants if not v.needs_module), key=lambda v: v is not ORT_FP32)
    from_module = [variant for variant in variants if variant.needs_module]
    roomy = COPIES_WHILE_BUILDING * model.facts.weight_bytes < machine.available_memory()
    if roomy and not model.options.max_memory:
        return zip_longest(from_onnx, from_module)
    return [(variant,) for variant in from_onnx + from_module]


def _outcome(variant: Variant, reply: Reply[Built], path: Path, scratch: Path) -> Made:
    try:
        built = reply.wait()
    except VariantError as error:
        refuse_full_disk(path.parent, scratch)
        for leftover in (path, *files.possible_side_files(path)):
            leftover.unlink(missing_ok=True)
        lasting = reply.worker.alive and not isinstance(error, Unavailable)
        return Made(unmade(variant), Check(status="failed", lasting=lasting).with_error(error))
    return Made(files.as_written(unmade(variant).model_copy(update=vars(built)), path))


def make(
    workspace: Workspace,
    model: Model,
    data: ModelData,
    variants: Sequence[Variant],
    folder: Path,
    size_range: SizeRange | None,
) -> Iterator[Made]:
    """`size_range` is that of the FP32 file, where that is not among those to make."""
    for turn in _turns(model, variants):
        job = build_job(model, data, calibration_rows(model, data, folder, size_range), workspace.scratch)
        started = []
        for variant, name in zip(turn, ("main", "second"), strict=False):
            if variant is None:
                continue
            if variant is not ORT_FP32 and not variant.needs_module and not job.fp32.exists():
                reason = f"it needs {FP32_FILE}, which could not be made"
                yield Made(unmade(variant), Check(status="failed", reason=reason))
            elif variant.builder or variant is ORT_FP32:  # the others run the FP32 file
                progress.step(f"Making {variant.file}")
                worker, path = workspace.workers.named(name), folder / str(variant.file)
                if variant.builder:
                    started.append((variant, worker.submit(run_builder, variant.builder, job, path), path))
                else:
                    started.append((variant, worker.submit(onnx_fp32.build, job, model.onnx, path), path))
        for variant, reply, path in started:
            yield (made := _outcome(variant, reply, path, workspace.scratch))
            if variant is ORT_FP32:
                size_range = made.file.size_range
