"""What else a comparison found, in the order in which it matters."""

from collections.abc import Iterable, Iterator

from harness.records import WORTH_A_LOSS, Recommendation, Results, VariantResult
from harness.reporting import numbers, verdict


def range_lines(variants: Iterable[VariantResult]) -> Iterator[str]:
    by_range: dict[str, list[str]] = {}
    for variant in variants:
        if variant.status == "ok" and variant.size_range and variant.size_range.is_limited:
            by_range.setdefault(variant.size_range.describe(), []).append(variant.name)
    for description, names in by_range.items():
        yield f"The range of {', '.join(dict.fromkeys(names))} is {description}. Other sizes raise an error."


def _faults(results: Results) -> Iterator[str]:
    yield from (failure for failure in results.failures if "--max-slowdown" in failure)
    for variant in results.variants:
        if variant.status != "ok":
            yield f"{variant.name} is {variant.status}: {variant.reason}.".replace("is failed", "failed", 1)
    rejected = any(v.status == "rejected" and not v.is_fp32 for v in results.variants)
    if rejected and results.export_folder and not any(v.tuned_files for v in results.variants):
        yield "Run harness tune to search for a fast file that passes, or harness explain to see why."


def _choices(results: Results) -> Iterator[str]:
    passed_over: dict[str, list[Recommendation]] = {}
    for choice in results.recommendations:
        if choice.small_lossy_gain:
            passed_over.setdefault(choice.small_lossy_gain, []).append(choice)
        if choice.best_onnx_file:
            speedup = numbers.speedup(verdict.timing_of(results, choice, choice.best_onnx_variant))
            where = verdict.where(choice)
            yield f"The best file for onnxruntime at {where} is {choice.best_onnx_file}, at {speedup}."
    for name, choices in passed_over.items():
        where, lead = numbers.cells(choices), WORTH_A_LOSS - 1
        yield f"At {where}, {name} loses precision and is not surely {lead:.0%} faster than FP32."


def _lower_precision(results: Results, variant: VariantResult) -> Iterator[str]:
    own = [timing for timing in results.timings if timing.variant == variant.name]
    if slower := [timing for timing in own if timing.versus_fp32 and timing.versus_fp32[2] < 1]:
        worst = 1 / min(timing.versus_fp32[1] for timing in slower if timing.versus_fp32)
        where = "every batch size and thread count" if len(slower) == len(own) > 1 else numbers.cells(slower)
        factor = numbers.times(worst)
        yield f"{variant.name} is slower than FP32 in onnxruntime at {where}: up to {factor}× the time."
    if variant.status == "ok" and variant.kernels and not variant.kernels.integer and not variant.tuned_files:
        yield f"{variant.name} runs no convolution or matrix product on an integer kernel."


def findings(results: Results) -> Iterator[str]:
    yield from _faults(results)
    yield from range_lines(results.each_file())
    yield from _choices(results)
    for variant in results.variants:
        if not variant.is_fp32:
            yield from _lower_precision(results, variant)
    if undecided := [v.name for v in results.variants if v.runs and v.parity and v.parity.undecided]:
        yield f"The test split is too small to decide on the allowed drop, for {', '.join(undecided)}."
    yield from results.notes
