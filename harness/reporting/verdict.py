"""The opening of a report and of the terminal's summary: one sentence and one table."""

from collections.abc import Iterable, Iterator

from harness.core import some
from harness.records import Recommendation, Results, VariantResult
from harness.reporting import numbers
from harness.reporting.markup import Block, Table, Text
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import own_variants

TOO_BUSY = "machine too busy"


def chosen(results: Results, choice: Recommendation) -> VariantResult:
    return results.variant(choice.variant).at(choice.batch, choice.threads)


def too_busy(spoiled: Iterable[numbers.HasCell], consequence: str) -> str:
    advice = "run it again when other programs have finished"
    return f"The machine was too busy to time {numbers.cells(spoiled)}, so {consequence}: {advice}."


def _headline(results: Results) -> str:
    if spoiled := results.too_busy:
        return too_busy(spoiled, "those figures are rough")
    if not results.recommendations:
        return "No variant passed parity and ran, so there is nothing to ship."
    first = results.recommendations[0]
    timing, variant = results.timing(first.variant, first.batch, first.threads), chosen(results, first)
    what = f"At {numbers.cell(first.batch, first.threads)}, ship {first.file or first.variant}"
    count = numbers.count(len(results.failures), "check")
    failed = f" ({count} failed: see Findings)" if results.failures else ""
    if first.variant == results.baseline:
        return f"{what}: no variant that passed parity is enough faster{failed}."
    speedup, cost = numbers.speedup(timing), numbers.accuracy_cost(variant.parity, variant.precision)
    return f"{what}: {speedup} as fast as {results.baseline}; effect on accuracy: {cost}{failed}."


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
    timing, variant = results.timing(choice.variant, choice.batch, choice.threads), chosen(results, choice)
    ship = choice.file or choice.variant
    goes_without_saying = [v.name for v in own_variants() if v.needs_module or v.runtime.is_onnxruntime]
    if results.export_folder and choice.file and choice.variant not in goes_without_saying:
        ship += f" on {choice.variant}"  # several runtimes load that file
    over_fp32 = timing.versus_fp32 if results.baseline != ORT_FP32.name else None
    return {
        "batch": choice.batch,
        "threads": choice.threads,
        "ship": ship,
        "per call": numbers.duration(timing.median_us, numbers.digits_of(timing)),
        f"over {results.baseline} (95%)": numbers.speedup(timing),
        "over ONNX FP32": numbers.with_interval(*over_fp32) if over_fp32 else numbers.NOTHING,
        "effect on accuracy": numbers.accuracy_cost(variant.parity, variant.precision),
        "doubt": "; ".join(_doubts(results, choice)),
    }


def verdict(results: Results) -> list[Block]:
    rows = [_row(results, choice) for choice in results.recommendations]
    return [Text(_headline(results), strong=True), Table(rows, text_columns=3)]
