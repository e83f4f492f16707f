"""Adds to each rejected file's reason the first layer at which it leaves the reference."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core import Arrays, VariantError, progress
from harness.core.workers.process import WorkerModule
from harness.evaluate.parity.check import Checked
from harness.evaluate.processes import Loadable
from harness.inputs.stages import Model, ModelData, Workspace
from harness.records import Check
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.torch import TORCHSCRIPT

if TYPE_CHECKING:
    from harness.optimize.locating import onnx_difference, torch_difference
else:
    onnx_difference = WorkerModule("harness.optimize.locating.onnx_difference")
    torch_difference = WorkerModule("harness.optimize.locating.torch_difference")

# Every value inside the model is kept, so a large batch is cut down.
KEPT_WHOLE_BYTES, SMALL_MODEL_BYTES = 2**20, 2**24


def _few_rows(feed: Arrays, model: Model, data: ModelData) -> Arrays:
    is_small = sum(array.nbytes for array in feed.values()) <= KEPT_WHOLE_BYTES
    if data.signature.fixed_batch or (is_small and model.facts.weight_bytes < SMALL_MODEL_BYTES):
        return feed
    return data.signature.first_rows(feed, 2)


def locate_mismatches(
    workspace: Workspace,
    model: Model,
    data: ModelData,
    loadables: Sequence[Loadable],
    checked: Mapping[str, Checked],
    sound_file: Path | None,
) -> dict[str, Check]:
    """`sound_file` is an ONNX file that is known to be right."""

    def locate(loadable: Loadable, path: Path, feed: Arrays) -> str | None:
        atol, is_onnx = model.options.atol, loadable.variant.runtime.is_onnxruntime
        if model.module and loadable.variant in (ORT_FP32, TORCHSCRIPT):
            onnx = path if is_onnx else None
            worker = workspace.workers.main
            return worker.call(torch_difference.locate, model.module, onnx, data.example, feed, atol)
        if is_onnx and sound_file:
            least = None if loadable.file.is_fp32 else model.options.min_sqnr
            return workspace.workers.main.call(onnx_difference.locate, sound_file, path, feed, atol, least)
        return None

    located = {}
    for loadable in loadables:
        check, feed = checked[loadable.key]
        if feed and check.parity and loadable.target.path:
            progress.tick(f"Finding where {loadable.key} differs")
            with suppress(VariantError):  # the rejection stands without it
                layer = locate(loadable, loadable.target.path, _few_rows(feed, model, data))
                parity = check.parity.model_copy(update={"first_difference": layer})
                located[loadable.key] = check.with_parity(parity)
    workspace.workers.close()
    return located
