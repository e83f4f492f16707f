"""Sets a search up within its time, runs it, and stores what it chose."""

from contextlib import ExitStack
from dataclasses import replace
from time import monotonic

from harness import progress
from harness.budget import Budget
from harness.errors import VariantError
from harness.exporting import files
from harness.exporting.exported import Exported
from harness.exporting.making import build_job
from harness.measure import machine, schedule
from harness.measure.lanes import Cell
from harness.records.tuning import Tuning
from harness.records.variants import VariantResult
from harness.runtimes.base import Variant
from harness.runtimes.registry import ORT_FP32, ORT_LOADER
from harness.storage import value_hash
from harness.tuning.arena import Arena
from harness.tuning.confirmation import confirm
from harness.tuning.finish import choose_files
from harness.tuning.journal import Journal
from harness.tuning.referee import Referee
from harness.tuning.search import search
from harness.tuning.workshop import ReadyFile, Workshop

DEFAULT_SECONDS = range(60, 600)
DEFAULT_SECONDS_IN_SAMPLES, DEFAULT_SECONDS_PER_CELL = 50_000, 30
# The MACs to spend on one pass over each kind of rows.
CALIBRATION = Budget(10**12, 64, 4096)
VALIDATION = Budget(4 * 10**12, 200, 5000)
QUICK_LOOK = Budget(2 * 10**11, 24, 5000)
KEPT_OUTPUTS = Budget(2**28, 24, 5000)  # bytes of the reference's outputs
CONFIRMING_SHARE, MOST_CONFIRMING_SECONDS = 0.08, 15
START_UP_SECONDS = 2
MOST_RESERVED = 0.4
PORTABLE = (ORT_FP32, "ort-int8-qdq")  # other runtimes read these too


def _ready_files(exported: Exported, variant: Variant) -> dict[str, ReadyFile]:
    """FP32 first, then the plain recipes, then what an earlier search chose."""

    def competes(result: VariantResult) -> bool:
        if result.batch is not None:
            return result.name == variant.name
        return result.name.startswith("ort-") and (variant.loader == ORT_LOADER or result.name in PORTABLE)

    results = sorted(exported.manifest.variants, key=lambda result: result.name != ORT_FP32)
    return {
        r.key: ReadyFile(r, exported.folder / r.file) for r in results if r.file and r.runs and competes(r)
    }


def _open_journal(exported: Exported, variant: Variant, seconds: float) -> Journal:
    job, hashes = exported.job, exported.manifest.hashes
    key = value_hash(hashes, job.splits.validation.hash, variant.name, job.signature.timed_shapes)
    journal = Journal(job.exports.working_path("search"), key, seconds)
    progress.step(
        f"{'Going on with an earlier search' if journal.resumed else 'Searching'}, for up to {seconds:.0f} s"
    )
    return journal


def run_search(exported: Exported, variant: Variant, cells: list[Cell], seconds: float | None) -> Tuning:
    start, job = monotonic(), exported.job
    fp32 = next(result for result in exported.manifest.variants if result.name == ORT_FP32)
    if fp32.status != "ok":
        raise VariantError(f"tuning starts from {ORT_FP32}, which cannot be used: {fp32.reason}")
    sample_seconds = fp32.seconds_per_sample or 0
    needed = max(DEFAULT_SECONDS_IN_SAMPLES * sample_seconds, DEFAULT_SECONDS_PER_CELL * len(cells))
    seconds = seconds or min(max(needed, DEFAULT_SECONDS.start), DEFAULT_SECONDS.stop)
    journal = _open_journal(exported, variant, seconds)
    confirming = min(CONFIRMING_SHARE * seconds, MOST_CONFIRMING_SECONDS)
    checking = 1.3 * sample_seconds * (len(job.splits.test) + 100)
    journal.reserve(min(confirming + checking + 2 * START_UP_SECONDS, MOST_RESERVED * seconds))

    given, ready = build_job(job, exported.folder), _ready_files(exported, variant)
    calibration = given.calibration.first(job.options.calibration_samples or CALIBRATION.count(exported.macs))
    given = replace(given, calibration=calibration, size_range=fp32.size_range).for_fp32_file()
    rows = min(VALIDATION.count(exported.macs), KEPT_OUTPUTS.count(job.signature.output_bytes))
    with ExitStack() as stack:
        arena = Arena(variant.loader, job.options.timeout, stack, seconds / 2)
        for_onnxruntime, cores = variant.loader == ORT_LOADER, machine.usable_cores()
        workshop = Workshop(given, ready, for_onnxruntime, cores, journal.folder, arena.rest, journal.pause)
        referee = Referee(job, workshop, arena, journal, rows)
        outcomes = search(referee, cells, QUICK_LOOK.count(exported.macs))
        journal.reserve(-seconds)  # a resumed search may still have to build what it chose
        progress.step("Timing the choice afresh")
        arena.rest()
        arena.extra_seconds = schedule.extra_seconds(confirming)
        confirmations = {
            cell: confirm(referee, outcomes[cell], cell, confirming / len(cells)) for cell in cells
        }

    chosen = choose_files(exported, workshop, variant, confirmations)
    results, tuned = [result for result, _ in chosen], [file for _, file in chosen]
    exported.store(results, [job.scratch / "tuned" / name for name in files.owned(results)])
    for each in tuned:
        each.out_of_time = journal.ran_out
    journal.close()
    return Tuning(
        model=job.model.label,
        variant=variant.name,
        seconds=monotonic() - start,
        files=tuned,
        export_folder=str(exported.manifest.folder),
        signature=job.signature,
    )
