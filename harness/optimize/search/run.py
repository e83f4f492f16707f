"""Sets a search up within its time, runs it, and stores what it chose."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import monotonic

from harness.core import Budget, VariantError, progress
from harness.core.storage import value_hash
from harness.evaluate.parity.check import Checked, Checker, proving_batches
from harness.evaluate.processes import Loadable
from harness.evaluate.timing import schedule
from harness.inputs.stages import Workspace
from harness.optimize.exporting.build_job import build_job, calibration_rows
from harness.optimize.exporting.exported import Exported, store
from harness.optimize.search.builder import CandidateBuilder
from harness.optimize.search.candidate import ReadyFile
from harness.optimize.search.confirmation import commonest, confirm
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.finish import choose_files, write_choice
from harness.optimize.search.journal import Journal
from harness.optimize.search.pair_timer import PairTimer
from harness.optimize.search.stages import search
from harness.records import Cell, Tuning, VariantResult
from harness.runtimes.base import Variant
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant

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


def _ready_files(exported: Exported, variants: list[Variant]) -> dict[str, ReadyFile]:
    """FP32 first, then the plain recipes, then what an earlier search chose."""

    def competes(result: VariantResult) -> bool:
        if result.is_tuned:
            return result.name in [variant.name for variant in variants]
        other = find_variant(result.name)
        return other.portable or (other.runtime.is_onnxruntime and variants[0].runtime.is_onnxruntime)

    results = sorted(exported.manifest.variants, key=lambda result: result.name != ORT_FP32.name)
    rivals = [result for result in results if result.file and result.runs and competes(result)]
    return {result.key: ReadyFile(result, exported.folder / str(result.file)) for result in rivals}


def _open_journal(
    workspace: Workspace, exported: Exported, variants: list[Variant], seconds: float
) -> Journal:
    data = exported.data
    shapes = data.signature.timed_shapes
    key = value_hash(
        exported.manifest.hashes, data.splits.validation.hash, [v.name for v in variants], shapes
    )
    journal = Journal(workspace.exports.working_path("search"), key, seconds)
    doing = "Going on with an earlier search" if journal.resumed else "Searching"
    progress.step(f"{doing}, for up to {seconds:.0f} s")
    return journal


def _check(exported: Exported, fp32: VariantResult, loadables: list[Loadable]) -> dict[str, Checked]:
    """Against the FP32 file, which has matched the module on this split and is quicker to run."""
    model, data = exported.model, exported.data
    progress.step(f"Checking the choice on {len(data.splits.test):,} test samples")
    batches = proving_batches(data.signature, data.splits.test, model.facts.weight_bytes)
    batches = list(dict.fromkeys([*batches, *(each.file.batch or 1 for each in loadables)]))
    return Checker(exported.loadable(fp32), data, model.options).check_all(loadables, batches)


def run_search(
    workspace: Workspace,
    exported: Exported,
    variants: list[Variant],
    cells: list[Cell],
    seconds: float | None,
) -> Tuning:
    start, model, data, options = monotonic(), exported.model, exported.data, exported.model.options
    fp32 = next(result for result in exported.shown if result.name == ORT_FP32.name)
    if fp32.status != "ok":
        raise VariantError(f"tuning starts from {fp32.name}, which cannot be used: {fp32.reason}")
    sample_seconds = fp32.seconds_per_sample or 0
    needed = max(DEFAULT_SECONDS_IN_SAMPLES * sample_seconds, DEFAULT_SECONDS_PER_CELL * len(cells))
    seconds = seconds or min(max(needed, DEFAULT_SECONDS.start), DEFAULT_SECONDS.stop)
    journal = _open_journal(workspace, exported, variants, seconds)
    confirming = min(CONFIRMING_SHARE * seconds, MOST_CONFIRMING_SECONDS)
    checking = 1.3 * sample_seconds * (len(data.splits.test) + 100)
    journal.reserve(min(confirming + checking + 2 * START_UP_SECONDS, MOST_RESERVED * seconds))

    most = options.calibration_samples or CALIBRATION.count(exported.macs)
    calibration = calibration_rows(model, data, exported.folder, fp32.size_range, most).read_into(
        workspace.scratch
    )
    job, ready = build_job(model, data, calibration, workspace.scratch), _ready_files(exported, variants)
    count = min(VALIDATION.count(exported.macs), KEPT_OUTPUTS.count(data.signature.output_bytes))
    with ExitStack() as stack:
        timer = PairTimer(variants[0], options.timeout, stack, seconds / 2)
        builder = CandidateBuilder(workspace.workers, job, ready, variants, journal, timer.free_memory)
        rows = data.splits.validation.first(count)
        evaluator = Evaluator(data, rows, model.facts.weight_bytes, options, builder, timer, journal)
        outcomes = search(evaluator, cells, QUICK_LOOK.count(exported.macs))
        journal.reserve(-seconds)  # a resumed search may still have to build what it chose
        progress.step("Timing the choice afresh")
        timer.free_memory()
        timer.extra_seconds = schedule.extra_seconds(confirming)
        each, common = confirming / len(cells), commonest(outcomes)
        confirmations = {cell: confirm(evaluator, outcomes[cell], common, cell, each) for cell in cells}

    folder = Path(tempfile.mkdtemp(dir=workspace.scratch))
    write = partial(write_choice, evaluator, folder)
    chosen = choose_files(confirmations, write, partial(_check, exported, fp32))
    workspace.workers.close()
    store(workspace, exported, [result for result, _ in chosen], folder)
    journal.close()
    files = [file.model_copy(update={"out_of_time": journal.ran_out}) for _, file in chosen]
    are_the_same = len(cells) > 1 and len({result.sha256 for result, _ in chosen[: len(cells)]}) == 1
    return Tuning(
        model=model.label,
        variant=variants[0].name,
        seconds=monotonic() - start,
        files=files[: len(cells)],
        other_files=files[len(cells) :],
        one_file=files[0].file if are_the_same else None,
        export_folder=str(exported.manifest.folder),
        signature=data.signature,
    )
