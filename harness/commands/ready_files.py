"""Ready ONNX files, compared as they are against the first."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.commands.results import gather_results
from harness.core import InputError, nearest, progress
from harness.core.options import Options, flag
from harness.core.workers.process import Worker, WorkerModule
from harness.evaluate.comparison import run_comparison
from harness.evaluate.parity.check import Checker
from harness.evaluate.processes import Loadable
from harness.inputs.model_data import read_data
from harness.inputs.sources.resolve import onnx_place
from harness.inputs.stages import Model, Workspace
from harness.optimize.locating.mismatch import locate_mismatches
from harness.records import Results, VariantFile, VariantResult
from harness.runtimes.base import Target
from harness.runtimes.onnxruntime import ORT_FP32

if TYPE_CHECKING:
    from harness.inputs.sources import onnx_facts
else:
    onnx_facts = WorkerModule("harness.inputs.sources.onnx_facts")

ONLY_FOR_EXPORTS = ("tune", "opset", "keep_float", "calibration_samples", "epochs")


def _is_onnx(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx"


def is_ready_file(model: Any) -> bool:
    """A file that is already quantized leaves nothing to export."""
    if not _is_onnx(model):
        return False
    from harness.graph.reading import precision, read_outline  # slow to import

    return precision(read_outline(Path(model).expanduser())) != "fp32"


def _names(paths: Sequence[Path]) -> list[str]:
    """The stems, with the folder or a number where two are the same."""
    stems = [path.stem for path in paths]
    names = [f"{p.resolve().parent.name}/{p.stem}" if stems.count(p.stem) > 1 else p.stem for p in paths]
    return [name if name not in names[:index] else f"{name}-{index + 1}" for index, name in enumerate(names)]


def name_ready_files(files: Sequence[Any], options: Options) -> dict[str, Path]:
    for file in files:
        if not _is_onnx(file):
            raise InputError(f"several models must all be .onnx files, and {str(file)[:80]} is not")
    for option in options.given().keys() & ONLY_FOR_EXPORTS:
        raise InputError(f"{flag(option)} does not apply to ready files, which are compared as they are")
    paths = dict(zip(_names([Path(file) for file in files]), map(Path, files), strict=True))
    for name in set(options.variants or ()) - {name.lower() for name in paths}:
        raise InputError(f"--variants: no file is named {name!r}; {nearest(name, paths)}")
    wanted = [next(iter(paths)).lower(), *(options.variants or map(str.lower, paths))]
    return {name: path for name, path in paths.items() if name.lower() in wanted}


def _loadable(worker: Worker, name: str, path: Path) -> Loadable:
    place = onnx_place(path)
    facts = worker.call(onnx_facts.read_facts, place)
    size = facts.weight_bytes
    file = VariantFile(name=name, precision_name=facts.precision, file=str(path), size_bytes=size)
    return Loadable(file, ORT_FP32, Target(place), facts.weight_bytes)


def compare_ready_files(workspace: Workspace, model: Model, paths: dict[str, Path]) -> Results:
    """`model` is the first of them."""
    reference, *others = loadables = [_loadable(workspace.workers.main, *each) for each in paths.items()]
    data = read_data(workspace, model)
    workspace.workers.close()
    lossy = [each.key for each in loadables if not (each.file.is_fp32 and reference.file.is_fp32)]
    progress.step(f"Checking parity on {len(data.splits.test):,} test samples")
    unchecked = [] if model.has_data else lossy
    checked = Checker(reference, data, model.options).check_all(others, unchecked=unchecked)
    checks = {key: each.check for key, each in checked.items()}
    checks |= locate_mismatches(workspace, model, data, others, checked, model.runnable)
    variants = [VariantResult.of(each.file, checks[each.key]) for each in loadables]
    pairs = zip(loadables, variants, strict=True)
    running = [replace(each, seconds_per_sample=v.seconds_per_sample) for each, v in pairs if v.runs]
    comparison = run_comparison(variants, running, data, model.options)
    results = gather_results(comparison, running, model, data, list(paths))
    results.model = " vs ".join(paths)
    return results
