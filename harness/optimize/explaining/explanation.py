"""Chooses what to explain, and has a worker do it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.core import Budget, machine, progress
from harness.core.imports import import_for_good
from harness.core.workers.process import WorkerModule
from harness.evaluate.processes import Loadable
from harness.inputs.stages import Workspace
from harness.optimize.exporting.build_job import build_job, calibration_rows
from harness.optimize.exporting.exported import Exported
from harness.records import Cell, Explanation, Results
from harness.runtimes.base import FP32_FILE
from harness.runtimes.onnxruntime import ORT_DYNAMIC, ORT_FP32, ORT_QDQ, ORT_STATIC

if TYPE_CHECKING:
    from harness.optimize.explaining import accuracy, speed
else:
    accuracy = WorkerModule("harness.optimize.explaining.accuracy")
    speed = WorkerModule("harness.optimize.explaining.speed")

BY_PREFERENCE = (ORT_QDQ, ORT_STATIC, ORT_DYNAMIC, ORT_FP32)
SAMPLES = Budget(2 * 10**10, 4, 256)  # MACs, for each layer's trial
CALIBRATION = Budget(16 * 10**10, 32, 4096)


def explain_speed(workspace: Workspace, exported: Exported, loadable: Loadable, cell: Cell) -> Explanation:
    assert loadable.target.path is not None
    names = exported.model.label, loadable.file.name
    paths = loadable.target.path, exported.folder / FP32_FILE
    feed, signature = exported.data.feed(cell.batch), exported.data.signature
    return workspace.workers.main.call(speed.explain_speed, *names, *paths, feed, cell.threads, signature)


def add_accuracy(workspace: Workspace, exported: Exported, explanation: Explanation) -> Explanation:
    model, data, fixed = exported.model, exported.data, exported.data.signature.fixed_batch
    rows = calibration_rows(model, data, exported.folder, most=CALIBRATION.count(exported.macs))
    job = build_job(model, data, replace(rows, variations=()), workspace.scratch)
    samples = data.splits.validation.first(SAMPLES.count(exported.macs))
    feeds = [batch.feed for batch in samples.batches(fixed or max(1, len(samples) // 4), bool(fixed))]
    progress.step(f"Measuring each layer's quantization error on {len(samples)} validation samples")
    dynamic = explanation.variant == ORT_DYNAMIC.name
    threads = machine.usable_cores()
    return workspace.workers.main.call(accuracy.add_accuracy, explanation, job, feeds, dynamic, threads)


def explain_briefly(
    workspace: Workspace, exported: Exported, results: Results, meanwhile: Callable[[], None]
) -> Explanation | None:
    """For the report: the time of a plain INT8 file, at the largest batch size on the fewest threads.

    `meanwhile` runs while the worker starts.
    """
    running = {variant.name: variant for variant in results.variants if variant.runs}
    chosen = next((running[variant.name] for variant in BY_PREFERENCE if variant.name in running), None)
    if not chosen or not results.timings or not (exported.folder / FP32_FILE).exists():
        return None
    results = results.at_length(results.lengths[-1])
    cell = Cell(max(t.batch for t in results.timings), min(t.threads for t in results.timings))
    imported = workspace.workers.main.submit(import_for_good, speed.explain_speed.__module__)
    meanwhile()
    imported.wait()
    explanation = explain_speed(workspace, exported, exported.loadable(chosen), cell)
    timed = {t.variant: t.median_us for t in results.timings if (t.batch, t.threads) == cell}
    fp32_us = timed.get(ORT_FP32.name, explanation.fp32_us)
    explanation.rescale(fp32_us, timed.get(explanation.variant, explanation.variant_us))
    return explanation
