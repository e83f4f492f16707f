"""After the search: the test split's veto, and the files."""

from pathlib import Path

from harness import progress
from harness.errors import VariantError
from harness.exporting import files
from harness.exporting.exported import Exported
from harness.graph.compatibility import oldest_onnxruntime
from harness.measure.lanes import Cell, Contender
from harness.parity.check import Checker, proving_batches
from harness.records.tuning import TunedFile
from harness.records.variants import VariantResult
from harness.runtimes.base import Target, Variant
from harness.runtimes.registry import ORT_FP32, ORT_TUNED
from harness.sources import onnx_file
from harness.tuning.confirmation import Confirmation
from harness.tuning.line import Line
from harness.tuning.workshop import Workshop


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
        "steps": [change.description for change in line.changes],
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
    exported: Exported, workshop: Workshop, variant: Variant, confirmations: dict[Cell, Confirmation]
) -> list[tuple[VariantResult, TunedFile]]:
    """A choice that misses parity on the test split falls back to FP32. Nothing else is chosen there."""
    job = exported.job
    folder = job.scratch / "tuned"
    folder.mkdir(exist_ok=True)
    choices = {cell: confirmation.choices() for cell, confirmation in confirmations.items()}
    chosen: dict[Cell, tuple[VariantResult, TunedFile]] = {}
    while pending := [cell for cell in choices if cell not in chosen]:
        written = {cell: _write(workshop, variant, cell, choices[cell][0], folder) for cell in pending}
        for each in written.values() if variant.name == ORT_TUNED else ():
            each.result.kernels = job.worker.call("harness.graph.executed:count_kernels", each.target.path)
        job.rest()
        _check(exported, list(written.values()))
        for cell, contender in written.items():
            line, result = choices[cell].pop(0), contender.result
            if result.status == "ok":
                chosen[cell] = result, confirmations[cell].describe(line, result)
            elif choices[cell]:
                confirmations[cell].outcome.reason = f"the test split vetoed the choice ({result.reason})"
            else:
                raise VariantError(f"even the FP32 file misses parity: {result.reason}")
    return [chosen[cell] for cell in choices]
