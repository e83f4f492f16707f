"""Sets a search up within its time, runs it, and stores what it chose."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from time import monotonic

from harness import progress
from harness.errors import VariantError
from harness.exporting import files
from harness.exporting.making import build_job
from harness.exporting.pipeline import Exported
from harness.measure import machine
from harness.measure.lanes import Cell
from harness.records.tuning import Tuning
from harness.runtimes.base import Variant
from harness.runtimes.registry import ORT_FP32, ORT_LOADER
from harness.storage import value_hash
from harness.tuning.arena import Arena
from harness.tuning.finish import choose_files, confirm
from harness.tuning.journal import Journal
from harness.tuning.referee import Referee
from harness.tuning.search import search
from harness.tuning.workshop import Workshop

DEFAULT_SECONDS = range(60, 600)
DEFAULT_SECONDS_IN_SAMPLES = 50_000
# The MACs to spend on one pass over each kind of rows, and the fewest and most rows.
CALIBRATION = (10**12, 64, 4096)
VALIDATION = (4 * 10**12, 200, 5000)
QUICK_LOOK = (2 * 10**11, 24, 5000)
KEPT_OUTPUT_BYTES = 2**28
CONFIRMING_SHARE, MOST_CONFIRMING_SECONDS = 0.08, 15
START_UP_SECONDS = 2
MOST_RESERVED = 0.4


def _rows(budget: tuple[int, int, int], macs: int) -> int:
    return min(max(budget[0] // max(macs, 1), budget[1]), budget[2])


def _ready_files(exported: Exported, variant: Variant) -> dict[str, Path]:
    """FP32 first, then the plain recipes, then what an earlier search chose."""
    ready = {}
    for result in sorted(exported.manifest.variants, key=lambda result: result.name != ORT_FP32):
        plain = result.name.startswith("ort-") and (
            variant.loader == ORT_LOADER or result.name in (ORT_FP32, "ort-int8-qdq")
        )
        if result.file and result.runs and result.batch is None and plain:
            ready[result.name] = exported.folder / result.file
        elif result.file and result.name == variant.name:
            ready[f"the file tuned earlier@{(result.batch, result.threads)!r}"] = (
                exported.folder / result.file
            )
    return ready


def run_search(exported: Exported, variant: Variant, cells: list[Cell], seconds: float | None) -> Tuning:
    start, job, manifest = monotonic(), exported.job, exported.manifest
    known = {result.name: result for result in manifest.variants}
    if known[ORT_FP32].status != "ok":
        raise VariantError(f"tuning starts from {ORT_FP32}, which cannot be used: {known[ORT_FP32].reason}")
    sample_seconds = known[ORT_FP32].seconds_per_sample or 0
    seconds = seconds or min(
        max(DEFAULT_SECONDS_IN_SAMPLES * sample_seconds, DEFAULT_SECONDS.start), DEFAULT_SECONDS.stop
    )
    macs = manifest.inspection.macs if manifest.inspection else job.facts.weight_bytes
    given, ready = build_job(job, exported.folder), _ready_files(exported, variant)
    given = replace(
        given,
        calibration=given.calibration.first(job.options.calibration_samples or _rows(CALIBRATION, macs)),
    )
    assert manifest.hashes is not None
    key = value_hash(
        manifest.hashes.model_dump(), job.splits.validation.hash, variant.name, job.signature.timed_shapes
    )
    journal = Journal(job.exports.path.with_name(f".{job.exports.path.name}.search"), key, seconds)
    confirming = min(CONFIRMING_SHARE * seconds, MOST_CONFIRMING_SECONDS)
    checking = 1.3 * sample_seconds * (len(job.splits.test) + 100)
    journal.reserve(min(confirming + checking + 2 * START_UP_SECONDS, MOST_RESERVED * seconds))
    progress.step(
        f"{'Going on with an earlier search' if journal.resumed else 'Searching'}, for up to {seconds:.0f} s"
    )
    with ExitStack() as stack:
        arena = Arena(variant.loader, job.options.timeout, stack)

        def while_calibrating() -> None:
            arena.rest()
            journal.pause()

        for_onnxruntime = variant.loader == ORT_LOADER
        workshop = Workshop(
            given, ready, for_onnxruntime, machine.usable_cores(), journal.folder, while_calibrating
        )
        output_bytes = sum(4 * _values(tensor.shape[1:]) for tensor in job.signature.outputs)
        rows = min(_rows(VALIDATION, macs), max(QUICK_LOOK[1], KEPT_OUTPUT_BYTES // output_bytes))
        referee = Referee(job, workshop, arena, journal, rows)
        outcomes = search(referee, cells, _rows(QUICK_LOOK, macs))
    journal.reserve(-seconds)  # a resumed search may still have to build what it chose
    chosen = choose_files(exported, workshop, variant, outcomes)
    tuned = confirm(exported, workshop, chosen, outcomes, confirming)
    results = [contender.result for contender in chosen.values()]
    exported.store(results, [job.scratch / "tuned" / name for name in files.owned(results)])
    for each in tuned:
        each.out_of_time = journal.ran_out
    journal.close()
    return Tuning(model=job.model.label, variant=variant.name, seconds=monotonic() - start, files=tuned)


def _values(shape: list[int | str], free_size: int = 128) -> int:
    count = 1
    for size in shape:
        count *= size if isinstance(size, int) else free_size
    return max(count, 1)
