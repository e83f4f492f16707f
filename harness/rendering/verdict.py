"""The first screen of a report, which is also what the terminal shows."""

from collections.abc import Iterable, Iterator

from harness.records.results import Recommendation, Results
from harness.records.variants import VariantResult
from harness.rendering import figures
from harness.rendering.markup import Block, Bullets, Table, Text


def chosen(results: Results, choice: Recommendation) -> VariantResult:
    return results.variant(choice.variant).at(choice.batch, choice.threads)


def _headline(results: Results) -> str:
    if not results.recommendations:
        return "No variant passed parity and ran, so there is nothing to ship."
    first = results.recommendations[0]
    timing, variant = results.timing(first.variant, first.batch, first.threads), chosen(results, first)
    what = f"At {figures.cell(first.batch, first.threads)}, ship {first.file or first.variant}"
    if first.variant == results.baseline:
        return f"{what}: no variant that passed parity is surely faster."
    return (
        f"{what}: {figures.speedup(timing)} as fast as {results.baseline}. "
        f"Effect on accuracy: {figures.accuracy_cost(variant.parity, variant.precision)}."
    )


def _row(results: Results, choice: Recommendation) -> dict[str, object]:
    timing, variant = results.timing(choice.variant, choice.batch, choice.threads), chosen(results, choice)
    return {
        "batch": choice.batch,
        "threads": choice.threads,
        "ship": choice.variant if results.export_folder else "",  # a ready file is its own name
        "file": choice.file or "the module",
        "per call": figures.duration(timing.median_us, figures.digits_of(timing)),
        "speedup (95%)": figures.speedup(timing),
        "effect on accuracy (95%)": figures.accuracy_cost(variant.parity, variant.precision),
    }


def _cells(rows: list, total: int) -> str:
    if len(rows) == total > 1:
        return "every batch size and thread count"
    by_threads: dict[int, list[str]] = {}
    for row in rows:
        by_threads.setdefault(row.threads, []).append(str(row.batch))
    return " and ".join(
        f"batch {', '.join(b)} on {figures.count(t, 'thread')}" for t, b in by_threads.items()
    )


def range_lines(variants: Iterable[VariantResult]) -> Iterator[str]:
    by_range: dict[str, list[str]] = {}
    for variant in variants:
        if variant.status == "ok" and variant.size_range and variant.size_range.is_limited:
            by_range.setdefault(variant.size_range.describe(), []).append(variant.name)
    for description, names in by_range.items():
        yield f"The range of {', '.join(dict.fromkeys(names))} is {description}. Other sizes raise an error."


def _findings(results: Results) -> Iterator[str]:
    total = len({(timing.batch, timing.threads) for timing in results.timings})
    ties: dict[tuple[str, str], list[Recommendation]] = {}
    for choice in results.recommendations:
        if choice.too_close_to_call:
            ties.setdefault((choice.variant, ", ".join(choice.too_close_to_call)), []).append(choice)
        if choice.best_onnx_file:
            timing = results.timing(str(choice.best_onnx_variant), choice.batch, choice.threads)
            yield (
                f"The best file for onnxruntime at {figures.cell(choice.batch, choice.threads)} is "
                f"{choice.best_onnx_file}, at {figures.speedup(timing)}."
            )
    for (winner, others), choices in ties.items():
        yield (
            f"At {_cells(choices, total)}, {winner} against {others} is too close to call; "
            "the one closer to the reference is named."
        )
    for variant in results.variants:
        slower = [
            t for t in results.timings if t.variant == variant.name and t.versus_fp32 and t.versus_fp32[2] < 1
        ]
        if slower:
            worst = 1 / min(t.versus_fp32[1] for t in slower if t.versus_fp32)
            yield (
                f"{variant.name} is slower than FP32 in onnxruntime at {_cells(slower, total)}: "
                f"up to {figures.times(worst)}× the time."
            )
        if variant.status != "ok":
            yield f"{variant.name} is {variant.status}: {variant.reason}.".replace("is failed", "failed", 1)
        elif (
            variant.precision == "lower"
            and variant.kernels
            and not variant.kernels.integer
            and not variant.tuned_files
        ):
            yield f"{variant.name} runs no convolution or matrix product on an integer kernel."
    if undecided := [v.name for v in results.variants if v.runs and v.parity and v.parity.undecided]:
        yield f"The test split is too small to decide on the allowed drop, for {', '.join(undecided)}."
    rejected = any(v.status == "rejected" and v.precision == "lower" for v in results.variants)
    if rejected and results.export_folder and not any(v.tuned_files for v in results.variants):
        yield "Run harness tune to search for a fast file that passes, or harness explain to see why."
    yield from range_lines(results.each_file())
    yield from results.notes
    yield from (failure for failure in results.failures if "--max-slowdown" in failure)


def verdict(results: Results) -> list[Block]:
    return [
        Text(_headline(results), strong=True),
        Table(
            [_row(results, choice) for choice in results.recommendations],
            text_columns=4 if results.export_folder else 3,
        ),
        Bullets(list(_findings(results))),
    ]
