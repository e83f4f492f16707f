"""Numbers as text, with no more digits than they deserve."""

import math
from typing import Protocol

from harness.records.variants import EXACT_DB, Parity

NOTHING = "–"


class HasSpeedup(Protocol):
    speedup: float
    speedup_low: float
    speedup_high: float


def rounded(value: float | None, digits: int = 3) -> str:
    if value is None:
        return NOTHING
    value = float(f"{value:.{digits}g}")
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(places, 0)}f}"


def _in_units(value: float | None, units: tuple[str, ...], digits: int = 3) -> str:
    if value is None:
        return NOTHING
    step = min(len(units) - 1, max(0, math.floor(math.log10(max(abs(value), 1) * 1.0005) / 3)))
    return f"{rounded(value / 1000**step, digits)} {units[step]}"


def duration(microseconds: float | None, digits: int = 3) -> str:
    return _in_units(microseconds, ("µs", "ms", "s"), digits)


def milliseconds(value: float | None) -> str:
    return duration(None if value is None else 1e3 * value, digits=2)  # these are measured once


def size(count: float | None) -> str:
    return (
        f"{count:.0f} B"
        if count is not None and abs(count) < 1000
        else _in_units(count, ("B", "kB", "MB", "GB"))
    )


def percent(fraction: float | None, places: int = 2) -> str:
    return NOTHING if fraction is None else f"{fraction:.{places}%}"


def decibels(level: float | None) -> str:
    return NOTHING if level is None else "exact" if level >= EXACT_DB else f"{level:.1f} dB"


def times(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 1 else rounded(ratio)


def speedup(row: HasSpeedup) -> str:
    if row.speedup_low == row.speedup_high == 1:
        return "1× (baseline)"
    return f"{times(row.speedup)}× ({times(row.speedup_low)}–{times(row.speedup_high)})"


def points(change: float | None) -> str:
    return NOTHING if change is None else f"{100 * change:+.2f}".replace("-", "−") if change else "0.00"


def accuracy_change(parity: Parity | None) -> str:
    if parity is None or parity.accuracy_change is None:
        return NOTHING
    if parity.accuracy_change_low == parity.accuracy_change_high:
        return f"{points(parity.accuracy_change)} points"
    reach = f"{points(parity.accuracy_change_low)} to {points(parity.accuracy_change_high)}"
    return f"{points(parity.accuracy_change)} points ({reach})"


def accuracy_cost(parity: Parity | None, precision: str) -> str:
    """The most telling figure that the data allows."""
    if parity is None:
        return NOTHING
    if precision == "fp32" and not parity.accuracy_change:
        return "none (FP32)"
    if parity.metric_change is not None:
        return f"{parity.metric_change:+.3g} in your metric"
    if parity.accuracy_change is not None:
        return accuracy_change(parity)
    if parity.top1_agreement is not None:
        return f"same top class on {percent(parity.top1_agreement, 1)}"
    if parity.mean_cosine is not None:
        return f"mean cosine {parity.mean_cosine:.4f}"
    return f"signal to noise {decibels(parity.sqnr_db)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cell(batch: int, threads: int) -> str:
    return f"batch {batch} on {count(threads, 'thread')}"
