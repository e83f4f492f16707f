"""The opening of a report and of the terminal's summary: one sentence and one table."""

from collections.abc import Iterable, Iterator

from harness.core import some
from harness.records import Recommendation, Results, Signature, Timing, VariantResult
from harness.reporting import numbers
from harness.reporting.markup import NOTHING, Block, Table, Text
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import own_variants

TOO_BUSY = "machine too busy"


def chosen(results: Results, choice: Recommendation) -> VariantResult:
    return results.variant(choice.variant).at(choice.batch, choice.threads)


def timing_of(results: Results, choice: Recommendation, variant: str | None = None) -> Timing:
    return results.at_length(choice.sequence_length).timing(
        variant or choice.variant, choice.batch, choice.threads
    )


def where(choice: Recommendation) -> str:
    length = f" at length {choice.sequence_length}" if choice.sequence_length else ""
    return numbers.cell(choice.batch, choice.threads) + length


def too_busy(spoiled: Iterable[numbers.HasCell], consequence: str) -> str:
    advice = "run it again when other programs have finished"
    return f"The machine was too busy to time {numbers.cells(spoiled)}, so {consequence}: {advice}."


def _headline(results: Results) -> str:
    if spoiled := results.too_busy:
        return too_busy(spoiled, "those figures are rough")
    if results.timings and results.signature and not results.signature.repeatable:
        return "The model draws random numbers, so its files were timed but could not be checked."
    if not results.recommendations:
        return "No variant passed parity and ran, so there is nothing to ship."
    first = results.recommendations[0]
    timing, variant = timing_of(results, first), chosen(results, first)
    what = f"At {where(first)}, ship {first.file or first.variant}"
    count = numbers.count(len(results.failures), "check")
    failed = f" ({count} failed: see Findings)" if results.failures else ""
    if first.variant == results.baseline:
        return f"{what}: no variant that passed parity is enough faster{failed}."
    speedup, cost = numbers.speedup(timing), numbers.accuracy_cost(variant.parity, variant.precision)
    effect = f"effect on {numbers.effect_on([variant.parity])}: {cost}"
    return f"{what}: {speedup} as fast as {results.baseline}; {effect}{failed}."


def _doubts(results: Results, choice: Recommendation) -> Iterator[str]:
    variant = chosen(results, choice)
    if results.was_too_busy_for(choice):
        yield TOO_BUSY
    elif choice.in_doubt:
        yield f"not surely faster than {some(choice.in_doubt, 2)}"
    if choice.too_close_to_call:
        yield f"too close to call with {some(choice.too_close_to_call, 2)}"
    if variant.parity and variant.parity.undecided:
        yield "too few test samples"
    if variant.size_range and variant.size_range.is_limited:
        yield "not every input size"


def _row(results: Results, choice: Recommendation) -> dict[str, object]:
    timing, variant = timing_of(results, choice), chosen(results, choice)
    ship = choice.file or choice.variant
    goes_without_saying = [v.name for v in own_variants() if v.needs_module or v.runtime.is_onnxruntime]
    if results.export_folder and choice.file and choice.variant not in goes_without_saying:
        ship += f" on {choice.variant}"  # several runtimes load that file
    over_fp32 = timing.versus_fp32 if results.baseline != ORT_FP32.name else None
    return {
        "length": choice.sequence_length or "",
        "batch": choice.batch,
        "threads": choice.threads,
        "ship": ship,
        "per call": numbers.duration(timing.median_us, numbers.digits_of(timing)),
        f"over {results.baseline} (95%)": numbers.speedup(timing),
        "over ONNX FP32": numbers.with_interval(*over_fp32) if over_fp32 else NOTHING,
        f"effect on {numbers.effect_on(each.parity for each in results.variants)}": numbers.accuracy_cost(
            variant.parity, variant.precision
        ),
        "doubt": "; ".join(_doubts(results, choice)),
    }


def task_line(signature: Signature | None) -> str | None:
    task = signature and signature.task
    return f"The task is {task.name}, from {task.origin}." if task else None


def _task(results: Results) -> Iterator[str]:
    yield from filter(None, [task_line(results.signature)])
    parity = results.variant(results.baseline).parity
    if parity and (metric := parity.task_metric) and metric.labelled and results.data:
        own = numbers.figure(metric, metric.reference, numbers.places_of(parity))
        yield f"The reference's {metric.name} is {own}, on {numbers.count(results.data.test, 'test sample')}."
    if results.batch_shapes and results.signature:
        tensor = results.signature.inputs[0]
        axes = [axis for axis in tensor.free_axes if axis != tensor.batch_axis]
        sizes = {
            n: " × ".join(f"{shapes[tensor.name][a]:,}" for a in axes)
            for n, shapes in results.batch_shapes.items()
        }
        listed = ", ".join(f"{size} at batch {batch}" for batch, size in sizes.items())
        yield f"Timed on real batches, padded to their longest sample: {listed}."


def verdict(results: Results) -> list[Block]:
    rows = [_row(results, choice) for choice in results.recommendations]
    facts = [Text(" ".join(lines))] if (lines := list(_task(results))) else []
    return [
        Text(_headline(results), strong=True),
        Table(rows, text_columns=3 + (len(results.lengths) > 1)),
        *facts,
    ]
