"""Chooses what to explain, and has a worker do it."""

from collections.abc import Callable
from dataclasses import replace

from harness import progress
from harness.budget import Budget
from harness.errors import VariantError
from harness.exporting.exported import Exported
from harness.exporting.making import build_job
from harness.measure import machine
from harness.measure.lanes import Cell, Contender
from harness.records.explanation import Explanation
from harness.records.results import Results
from harness.runtimes.base import FP32_FILE
from harness.runtimes.registry import ORT_DYNAMIC, ORT_FP32

BY_PREFERENCE = ("ort-int8-qdq", "ort-int8-static", ORT_DYNAMIC, ORT_FP32)
SAMPLES = Budget(2 * 10**10, 4, 256)  # MACs, for each layer's trial
CALIBRATION = Budget(16 * 10**10, 32, 4096)


def explain_speed(
    exported: Exported, contender: Contender, cell: Cell, meanwhile: Callable[[], None] = lambda: None
) -> Explanation:
    """`meanwhile` runs while the worker starts."""
    job, path = exported.job, contender.target.path
    job.worker.submit("harness.imports:import_for_good", "harness.analysis.speed")
    meanwhile()
    job.worker.result()
    return job.worker.call(
        "harness.analysis.speed:explain_speed",
        *(job.model.label, contender.result.name, path, exported.folder / FP32_FILE),
        *(job.feed(cell.batch), cell.threads, not job.signature.fixed_batch, job.scratch),
    )


def add_accuracy(exported: Exported, explanation: Explanation) -> Explanation:
    job = exported.job
    given, fixed = build_job(job, exported.folder), job.signature.fixed_batch
    calibration = given.calibration.first(CALIBRATION.count(exported.macs))
    samples = job.splits.validation.first(SAMPLES.count(exported.macs))
    feeds = [batch.feed for batch in samples.batches(fixed or max(1, len(samples) // 4), bool(fixed))]
    progress.step(f"Measuring each layer's quantization error on {len(samples)} validation samples")
    return job.worker.call(
        "harness.analysis.accuracy:add_accuracy",
        *(explanation, replace(given, calibration=calibration), feeds),
        *(explanation.variant == ORT_DYNAMIC, machine.usable_cores()),
    )


def explain_briefly(
    exported: Exported, results: Results, meanwhile: Callable[[], None]
) -> Explanation | None:
    """For the report: the time of a plain INT8 file, at the largest batch size on the fewest threads."""
    contenders = {contender.result.name: contender for contender in exported.contenders()}
    contender = next((contenders[name] for name in BY_PREFERENCE if name in contenders), None)
    if not contender or not results.timings or not (exported.folder / FP32_FILE).exists():
        return None
    cell = Cell(max(t.batch for t in results.timings), min(t.threads for t in results.timings))
    try:
        explanation = explain_speed(exported, contender, cell, meanwhile)
    except VariantError as error:
        results.notes.append(f"The layers could not be profiled: {error}")
        return None
    finally:
        exported.job.rest()
    timed = {t.variant: t.median_us for t in results.timings if (t.batch, t.threads) == cell}
    explanation.rescale(
        timed.get(ORT_FP32, explanation.fp32_us), timed.get(explanation.variant, explanation.variant_us)
    )
    return explanation
