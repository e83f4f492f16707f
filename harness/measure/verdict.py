"""From a measurement to timings, recommendations and the slowdown gate."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harness.measure import stats
from harness.measure.lanes import Cell
from harness.measure.session import Measurement
from harness.records.results import Noise, Recommendation, Timing
from harness.records.variants import VariantResult
from harness.runtimes.registry import ORT_FP32

SMALLEST_LEAD = 1.01  # ratios are right to about this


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
    # Through the paired ratio, so that times rank as speedups do however the machine drifted.
    seconds = stats.typical_seconds(rounds, baseline) / ratio.value
    tails = {p: 1e6 * value for p, value in stats.percentiles(rounds, variant.key).items()}
    fp32 = stats.speedup(rounds, variant.key, ORT_FP32, baseline) if variant.precision == "lower" else None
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
        versus_fp32=(fp32.low, fp32.value, fp32.high) if fp32 else None,
        process_us=[
            round(1e6 * stats.typical_seconds([passes], variant.key), 3)
            for passes in rounds
            if any(variant.key in each for each in passes)
        ],
        process_speedups=[round(value, 5) for value in ratio.per_round],
    )


def choose(
    rounds: list[stats.Round], variants: Sequence[VariantResult], baseline: str
) -> list[VariantResult]:
    """The variants that cannot be told from the fastest, the one closest to the reference first."""
    speeds = {v.key: ratio.value for v in variants if (ratio := stats.speedup(rounds, v.key, baseline))}
    if not speeds:
        return []
    fastest = max(speeds, key=lambda key: speeds[key])

    def is_tied(variant: VariantResult) -> bool:
        lead = stats.speedup(rounds, fastest, variant.key, baseline)
        return lead is not None and (lead.low <= 1 or lead.value < SMALLEST_LEAD)

    def distance(variant: VariantResult) -> float:
        return -(variant.parity.sqnr_db or 0) if variant.parity else math.inf

    return sorted(filter(is_tied, variants), key=distance)


def recommendations(
    measurement: Measurement, variants: Sequence[VariantResult], baseline: str, onnx_keys: set[str]
) -> list[Recommendation]:
    passed = [variant for variant in variants if variant.status == "ok"]
    rows = []
    for cell, rounds in sorted(measurement.rounds.items()):
        if not (leaders := choose(rounds, passed, baseline)):
            continue
        winner, *tied = leaders
        row = Recommendation(
            batch=cell.batch,
            threads=cell.threads,
            variant=winner.name,
            file=winner.file,
            too_close_to_call=[variant.name for variant in tied],
        )
        onnx_variants = [variant for variant in passed if variant.key in onnx_keys]
        if winner.key not in onnx_keys and (best := choose(rounds, onnx_variants, baseline)):
            row.best_onnx_variant, row.best_onnx_file = best[0].name, best[0].file
        rows.append(row)
    return rows


def slowdowns(rows: Sequence[Timing], limit_percent: float) -> list[str]:
    return [
        f"{row.variant} is {100 * (1 / row.speedup - 1):.1f}% slower than the baseline "
        f"({100 * (1 / row.speedup_high - 1):.1f}% to {100 * (1 / row.speedup_low - 1):.1f}%) "
        f"at batch {row.batch}, threads {row.threads}; --max-slowdown is {limit_percent:g}"
        for row in rows
        if 1 / row.speedup_high > 1 + limit_percent / 100
    ]


def noise(measurement: Measurement) -> Noise:
    rounds = [passes for past in measurement.rounds.values() for passes in past]
    steps = [
        abs(math.log(later[key].median / earlier[key].median))
        for passes in rounds
        for earlier, later in pairwise(passes)
        for key in earlier.keys() & later.keys()
    ]
    watched = [s.clean for passes in rounds for each in passes for s in each.values() if s.waited is not None]
    return Noise(
        slice_spread=float(np.median(steps)) if steps else 0,
        disturbed_share=1 - float(np.mean(watched)) if watched else None,
        processes=max(map(len, measurement.rounds.values())),
        timing_seconds=measurement.seconds,
    )
