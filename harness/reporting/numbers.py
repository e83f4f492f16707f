"""Numbers as text, with no more digits than they deserve."""

import math
from collections.abc import Iterable
from typing import Protocol

from harness.records import EXACT_DB, Parity, TaskMetric
from harness.reporting.markup import NOTHING

WIDE_INTERVAL = 1.1  # its high end over its low end


class HasSpeedup(Protocol):
    speedup: float
    speedup_low: float
    speedup_high: float
    disturbed: bool


def rounded(value: float | None, digits: int = 3) -> str:
    if value is None:
        return NOTHING
    value = float(f"{value:.{digits}g}")
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(places, 0)}f}"


def _in_units(value: float | None, units: tuple[str, ...], digits: int = 3) -> str:
    if value is None:
        return NOTHING
    value = float(f"{value:.{digits}g}")
    step = min(len(units) - 1, math.floor(math.log10(max(abs(value), 1)) / 3))
    return f"{rounded(value / 1000**step, digits)} {units[step]}"


def duration(microseconds: float | None, digits: int = 3) -> str:
    return _in_units(microseconds, ("µs", "ms", "s"), digits)


def milliseconds(value: float | None) -> str:
    return duration(None if value is None else 1e3 * value, digits=2)  # these are measured once


def size(count: float | None) -> str:
    if count is not None and abs(count) < 1000:
        return f"{count:.0f} B"
    return _in_units(count, ("B", "kB", "MB", "GB"))


def percent(fraction: float | None, places: int = 2) -> str:
    return NOTHING if fraction is None else f"{fraction:.{places}%}"


def decibels(level: float | None) -> str:
    return NOTHING if level is None else "exact" if level >= EXACT_DB else f"{level:.1f} dB"


def times(ratio: float, digits: int = 3) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 1 else rounded(ratio, digits)


def digits_of(row: HasSpeedup) -> int:
    """A third digit would be noise where the interval is wide."""
    return 3 if row.speedup_high < WIDE_INTERVAL * row.speedup_low and not row.disturbed else 2


def with_interval(low: float, value: float, high: float) -> str:
    if low == high == 1:
        return "1×"
    digits = 3 if high < WIDE_INTERVAL * low else 2
    return f"{times(value, digits)}× ({times(low, digits)}–{times(high, digits)})"


def speedup(row: HasSpeedup) -> str:
    if row.disturbed:
        return f"roughly {times(row.speedup, 2)}×"
    return with_interval(row.speedup_low, row.speedup, row.speedup_high)


def places_for(samples: int) -> int:
    """Those of a percentage that one sample more or less would move."""
    return 1 if 0 < samples <= 1000 else 2


def places_of(parity: Parity | None) -> int:
    return places_for(max(parity.samples.values(), default=0) if parity else 0)


def points(change: float | None, places: int = 2) -> str:
    if change is None:
        return NOTHING
    return f"{100 * change:{'+' if change else ''}.{places}f}".replace("-", "−")


def accuracy_change(parity: Parity | None) -> str:
    if parity is None or parity.accuracy_change is None:
        return NOTHING
    changes = (parity.accuracy_change, parity.accuracy_change_low, parity.accuracy_change_high)
    change, low, high = (points(each, places_of(parity)) for each in changes)
    return f"{change} points" if low == high else f"{change} points ({low} to {high})"


def figure(metric: TaskMetric, value: float, places: int) -> str:
    return percent(value, places) if metric.is_share else rounded(value, 4)


def task_figure(parity: Parity | None) -> str:
    """With its 95% interval. With labels, it is the change from the reference's."""
    if parity is None or (metric := parity.task_metric) is None:
        return NOTHING
    places = places_of(parity)
    if metric.labelled:
        ends = [each - metric.reference for each in (metric.value, metric.low, metric.high)]
        value, low, high = (points(each, places) if metric.is_share else f"{each:+.2g}" for each in ends)
        value += " points" if metric.is_share else ""
    else:
        top = 1 if metric.reference else math.inf
        ends = [min(max(each, 0), top) for each in (metric.value, metric.low, metric.high)]
        value, low, high = (figure(metric, each, places) for each in ends)
    return value if low == high else f"{value} ({low} to {high})"


def effect_on(parities: Iterable[Parity | None]) -> str:
    """What `accuracy_cost` is an effect on."""
    metrics = [each.task_metric for each in parities if each and each.task_metric and each.metric is None]
    return metrics[0].name if metrics and metrics[0].labelled else "accuracy"


def accuracy_cost(parity: Parity | None, precision: str) -> str:
    """The most telling figure that the data allows."""
    if parity is None:
        return NOTHING
    metric = parity.task_metric
    has_moved = metric and metric.is_share and metric.labelled and abs(metric.value - metric.reference) > 5e-5
    if precision == "fp32" and not (has_moved or parity.accuracy_change):
        return "none (FP32)"
    if parity.metric_change is not None:
        return f"{parity.metric_change:+.3g} in your metric"
    if metric and metric.name != "accuracy":
        return task_figure(parity) if metric.labelled else f"{metric.name} {task_figure(parity)}"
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


class HasCell(Protocol):
    batch: int
    threads: int


def cells(rows: Iterable[HasCell]) -> str:
    by_threads: dict[int, dict[str, None]] = {}
    for row in rows:
        by_threads.setdefault(row.threads, {})[str(row.batch)] = None
    return " and ".join(f"batch {', '.join(b)} on {count(t, 'thread')}" for t, b in by_threads.items())
