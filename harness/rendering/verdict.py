"""The opening of a report and of the terminal's summary: one sentence and one table."""

from collections.abc import Iterator

from harness.records.results import Recommendation, Results
from harness.records.variants import VariantResult
from harness.rendering import figures
from harness.rendering.markup import Block, Table, Text
from harness.runtimes.registry import ORT_FP32
from harness.wording import some

TOO_BUSY = "machine too busy"


def chosen(results: Results, choice: Recommendation) -> VariantResult:
    return results.variant(choice.variant).at(choice.batch, choice.threads)


def _headline(results: Results) -> str:
    if spoiled := results.too_busy:
        return (
            f"The machine was too busy to time {figures.cells(spoiled)}, so those figures are rough: "
            "run it again when other programs have finished."
        )
    if not results.recommendations:
        return "No variant passed parity and ran, so there is nothing to ship."
    first = results.recommendations[0]
    timing, variant = results.timing(first.variant, first.batch, first.threads), chosen(results, first)
    what = f"At {figures.cell(first.batch, first.threads)}, ship {first.file or first.variant}"
    failed = f" ({figures.count(len(results.failures), 'check')} failed: see Findings)" * bool(
        results.failures
    )
    if first.variant == results.baseline:
        return f"{what}: no variant that passed parity is enough faster{failed}."
    return (
        f"{what}: {figures.speedup(timing)} as fast as {results.baseline}; "
        f"effect on accuracy: {figures.accuracy_cost(variant.parity, variant.precision)}{failed}."
    )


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
    if results.export_folder and choice.file and not choice.variant.startswith(("ort-", "torch")):
        ship += f" on {choice.variant}"  # several runtimes load that file
    over_fp32 = timing.versus_fp32 if results.baseline != ORT_FP32 else None
    return {
        "batch": choice.batch,
        "threads": choice.threads,
        "ship": ship,
        "per call": figures.duration(timing.median_us, figures.digits_of(timing)),
        f"over {results.baseline} (95%)": figures.speedup(timing),
        "over ONNX FP32": figures.with_interval(*over_fp32) if over_fp32 else figures.NOTHING,
        "effect on accuracy": figures.accuracy_cost(variant.parity, variant.precision),
        "doubt": "; ".join(_doubts(results, choice)),
    }


def verdict(results: Results) -> list[Block]:
    rows = [_row(results, choice) for choice in results.recommendations]
    return [Text(_headline(results), strong=True), Table(rows, text_columns=3)]
