"""From a measurement to timings, recommendations and the slowdown gate."""

import functools
import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harness.evaluate.timing import stats
from harness.evaluate.timing.session import Measurement
from harness.records import WORTH_A_LOSS, Cell, Noise, Recommendation, Timing, VariantResult
from harness.runtimes.onnxruntime import ORT_FP32

SMALLEST_LEAD = 1.01  # ratios are right to about this
CLOSE_WITHIN = 1.03
PLAIN_LEAD = 1.1  # in every round, this is sure however much the rounds differ
WIDEST_FOR_THE_GATE = 0.1


def timings(measurement: Measurement, variants: Sequence[VariantResult], baseline: str) -> list[Timing]:
    rows = []
    for cell, rounds in sorted(measurement.rounds.items()):
        for variant in variants:
            if variant.runs and (ratio := stats.speedup(rounds, variant.key, baseline)):
                rows.append(_timing(cell, rounds, variant, ratio, baseline))
    return rows


def _timing(
    cell: Cell, rounds: list[stats.Round], variant: VariantResult, ratio: stats.Ratio, baseline: str
) -> Timing:
    seconds = stats.typical_seconds(rounds, variant.key)
    tails = {p: 1e6 * value for p, value in stats.percentiles(rounds, variant.key).items()}
    fp32 = stats.speedup(rounds, variant.key, ORT_FP32.name, baseline)
    return Timing(
        variant=variant.name,
        batch=cell.batch,
        threads=cell.threads,
        median_us=1e6 * seconds,
        speedup=ratio.value,
        speedup_low=ratio.low,
        speedup_high=ratio.high,
        p50_us=tails[50],
        p90_us=tails.get(90),
        p99_us=tails.get(99),
        samples_per_second=cell.batch / seconds,
        calls=sum(each.count for each in stats.slices_of(rounds, variant.key)),
        versus_fp32=(fp32.low, fp32.value, fp32.high) if fp32 and not fp32.disturbed else None,
        disturbed=ratio.disturbed,
        process_us=[
            round(1e6 * stats.typical_seconds([passes], variant.key), 3)
            for passes in rounds
            if any(variant.key in each for each in passes)
        ],
        process_speedups=[round(value, 5) for value in ratio.per_round],
    )


def _is_sure(lead: stats.Ratio, least: float) -> bool:
    always_ahead = len(lead.per_round) > 1 and min(lead.per_round) >= PLAIN_LEAD
    return always_ahead or lead.low > (PLAIN_LEAD if lead.disturbed else least)


def is_worth_a_loss(lead: stats.Ratio) -> bool:
    """For the lead of a lossy variant over the best exact one."""
    return _is_sure(lead, WORTH_A_LOSS)


def choose(
    cell: Cell, rounds: list[stats.Round], variants: Sequence[VariantResult], baseline: str
) -> Recommendation | None:
    """The fastest by its estimate. Doubt is reported, and never makes another the winner."""
    speeds = {v.key: ratio.value for v in variants if (ratio := stats.speedup(rounds, v.key, baseline))}
    ranked = sorted((v for v in variants if v.key in speeds), key=lambda variant: -speeds[variant.key])
    if not ranked:
        return None

    def lead(ahead: VariantResult, behind: VariantResult) -> stats.Ratio:
        unknown = stats.Ratio(1, 0, math.inf, disturbed=True)
        return stats.speedup(rounds, ahead.key, behind.key, baseline) or unknown

    def fastest(some: list[VariantResult]) -> VariantResult:
        return functools.reduce(lambda best, other: other if lead(other, best).value > 1 else best, some)

    def is_close(ratio: stats.Ratio) -> bool:
        is_lead = ratio.low > 1 and ratio.value >= SMALLEST_LEAD
        return not is_lead and not ratio.disturbed and ratio.high < CLOSE_WITHIN

    best, exact, passed_over = fastest(ranked), [v for v in ranked if v.is_fp32], None
    if not best.is_fp32 and exact and not is_worth_a_loss(lead(best, fastest(exact))):
        best, ranked, passed_over = fastest(exact), exact, best.name
    close = [variant for variant in ranked if is_close(lead(best, variant))]
    winner, *tied = sorted(close, key=lambda v: -(v.parity.sqnr_db or 0) if v.parity else math.inf)
    return Recommendation(
        **cell._asdict(),
        variant=winner.name,
        file=winner.file,
        too_close_to_call=[variant.name for variant in tied],
        in_doubt=[v.name for v in ranked if v not in close and not _is_sure(lead(best, v), 1)],
        small_lossy_gain=passed_over,
    )


def recommendations(
    measurement: Measurement, variants: Sequence[VariantResult], baseline: str, onnx_keys: set[str]
) -> list[Recommendation]:
    passed = [variant for variant in variants if variant.status == "ok"]
    rows = []
    for cell, rounds in sorted(measurement.rounds.items()):
        if not (row := choose(cell, rounds, passed, baseline)):
            continue
        onnx_variants = [variant for variant in passed if variant.key in onnx_keys]
        is_onnx = any(variant.name == row.variant for variant in onnx_variants)
        if not is_onnx and (best := choose(cell, rounds, onnx_variants, baseline)):
            row.best_onnx_variant, row.best_onnx_file = best.variant, best.file
        rows.append(row)
    return rows


def _gate(row: Timing, limit: float) -> str | None:
    least, most = 100 * (1 / row.speedup_high - 1), 100 * (1 / row.speedup_low - 1)
    if row.disturbed:
        return "could not be judged, because the machine was too busy"
    if least > limit:
        return f"is {100 * (1 / row.speedup - 1):.1f}% slower than the baseline ({least:.1f}% to {most:.1f}%)"
    if most > limit and math.log(row.speedup_high / row.speedup_low) > 2 * WIDEST_FOR_THE_GATE:
        return f"could not be judged, because its slowdown may be from {least:.0f}% to {most:.0f}%"
    return None


def slowdowns(rows: Sequence[Timing], limit_percent: float) -> list[str]:
    faults = [(row, fault) for row in rows if (fault := _gate(row, limit_percent))]
    limit = f"--max-slowdown is {limit_percent:g}"
    return [
        f"{row.variant} {fault} at batch {row.batch}, threads {row.threads}"
        + (f", length {row.sequence_length}; {limit}" if row.sequence_length else f"; {limit}")
        for row, fault in faults
    ]


def noise(measurements: Sequence[Measurement]) -> Noise:
    cells = [past for measurement in measurements for past in measurement.rounds.values()]
    rounds = [passes for past in cells for passes in past]
    pairs = [pair for passes in rounds for pair in pairwise(passes)]
    steps = [abs(math.log(b[key].median / a[key].median)) for a, b in pairs for key in a.keys() & b.keys()]
    watched = [s.clean for passes in rounds for each in passes for s in each.values() if s.waited is not None]
    return Noise(
        slice_spread=float(np.median(steps)) if steps else 0,
        disturbed_share=1 - float(np.mean(watched)) if watched else None,
        processes=max(map(len, cells)),
        timing_seconds=sum(each.seconds for each in measurements),
        extra_seconds=sum(each.extra_seconds for each in measurements),
    )
