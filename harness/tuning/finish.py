"""After the search: the test split's veto, a fresh timing of each choice, and the files."""

import math
from pathlib import Path

from harness import progress
from harness.errors import VariantError
from harness.exporting import files
from harness.exporting.exported import Exported
from harness.graph.compatibility import oldest_onnxruntime
from harness.measure import stats
from harness.measure.lanes import Cell, Contender
from harness.measure.session import measure
from harness.parity.check import Checker, proving_batches
from harness.records.tuning import TunedFile
from harness.records.variants import VariantResult
from harness.runtimes.base import Target, Variant
from harness.runtimes.registry import ORT_FP32, ORT_TUNED
from harness.sources import onnx_file
from harness.tuning.line import Line
from harness.tuning.referee import FP32
from harness.tuning.search import Outcome
from harness.tuning.workshop import Workshop

CONFIRMING_ROUNDS = 4


def _write(workshop: Workshop, variant: Variant, cell: Cell, line: Line, folder: Path) -> Contender:
    prefix = "tuned" if variant.name == ORT_TUNED else variant.name
    path = folder / f"model.{prefix}-b{cell.batch}-t{cell.threads}.onnx"
    workshop.write(line.best, path)
    model = onnx_file.read_graph(path)
    others = {
        f"{n.domain}.{n.op_type}" for graph in onnx_file.graphs(model.graph) for n in graph.node if n.domain
    }
    result = VariantResult(
        name=variant.name, status="ok", precision=onnx_file.precision(model), **cell._asdict()
    )
    result.recipe = {
        "steps": [step.change for step in line.steps],
        "quantization": line.best.recipe and vars(line.best.recipe),
        "keep_float": workshop.job.keep_float,
        "other_operators": sorted(others),
    }
    result.size_range = workshop.ready[ORT_FP32].result.size_range
    result.oldest_onnxruntime = oldest_onnxruntime(path)
    files.record_file(result, path)
    return Contender(result, variant.loader, Target(path), result.size_bytes or 0)


def _check(exported: Exported, contenders: list[Contender]) -> None:
    job = exported.job
    progress.step(f"Checking the choice on {len(job.splits.test):,} test samples")
    # The FP32 file has matched the module on this split, and is quicker to run.
    baseline = next(result for result in exported.shown if result.name == ORT_FP32)
    batches = proving_batches(job.signature, job.splits.test, job.facts.weight_bytes)
    batches = list(dict.fromkeys([*batches, *(contender.result.batch or 1 for contender in contenders)]))
    reference = exported.contender(baseline.model_copy(deep=True))
    Checker(reference, job.splits.test, job.signature, job.options).check_all(contenders, batches)


def choose_files(
    exported: Exported, workshop: Workshop, variant: Variant, outcomes: dict[Cell, Outcome]
) -> dict[Cell, Contender]:
    """A choice that misses parity on the test split falls back to FP32. Nothing else is chosen there."""
    job = exported.job
    folder = job.scratch / "tuned"
    folder.mkdir(exist_ok=True)
    chosen: dict[Cell, Contender] = {}
    while pending := [cell for cell in outcomes if cell not in chosen]:
        written = {cell: _write(workshop, variant, cell, outcomes[cell].line, folder) for cell in pending}
        for each in written.values() if variant.name == ORT_TUNED else ():
            each.result.kernels = job.worker.call("harness.graph.executed:count_kernels", each.target.path)
        job.rest()
        _check(exported, list(written.values()))
        for cell, contender in written.items():
            outcome = outcomes[cell]
            if contender.result.status == "ok":
                chosen[cell] = contender
                continue
            if outcome.line.best == FP32:
                raise VariantError(f"even the FP32 file misses parity: {contender.result.reason}")
            safer = outcome.floating if outcome.line.best != outcome.floating.best else Line(FP32, "FP32")
            safer.trials, outcome.line, outcome.floating = outcome.line.trials, safer, safer
            outcome.reason = f"the test split vetoed the choice ({contender.result.reason})"
    return chosen


def confirm(
    exported: Exported,
    workshop: Workshop,
    chosen: dict[Cell, Contender],
    outcomes: dict[Cell, Outcome],
    seconds: float,
) -> list[TunedFile]:
    """The search's own figures flatter what it chose, so the reported ones come from fresh processes."""
    job, loader = exported.job, next(iter(chosen.values())).loader
    progress.step("Timing the choice afresh")
    rivals = [
        Contender(
            VariantResult(name=key, status="ok"), loader, Target(ready.path), ready.result.size_bytes or 0
        )
        for key, ready in workshop.ready.items()
        if ready.result.status == "ok" and ready.result.batch is None
    ]
    copies = [Contender(c.result.model_copy(), c.loader, c.target, c.weight_bytes) for c in chosen.values()]
    feeds = {cell.batch: job.feed(cell.batch) for cell in chosen}
    measured = measure(
        [*rivals, *copies], feeds, list(chosen), seconds, job.options, rounds=CONFIRMING_ROUNDS
    )
    tuned = []
    for cell, contender in chosen.items():
        rounds, result, line = measured.rounds[cell], contender.result, outcomes[cell].line
        if not (ratio := stats.speedup(rounds, result.key, ORT_FP32)) or not result.parity:
            raise VariantError(f"{result.file} could not be timed beside the FP32 file")
        plain = [stats.speedup(rounds, result.key, rival.key, ORT_FP32) for rival in rivals[1:]]
        least = min((each.value for each in plain if each), default=math.inf)
        tuned.append(
            TunedFile(
                **cell._asdict(),
                file=str(result.file),
                choice=line.name,
                reason=outcomes[cell].reason,
                median_us=1e6 * stats.typical_seconds(rounds, result.key),
                speedup=ratio.value,
                speedup_low=ratio.low,
                speedup_high=ratio.high,
                speedup_over_plain=least if math.isfinite(least) else None,
                parity=result.parity,
                other_operators=result.recipe["other_operators"],
                steps=line.steps,
                trials=line.trials,
            )
        )
    return tuned
