"""Times the calls of the variant that a worker holds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter, perf_counter_ns
from typing import Any

import numpy as np

from harness.core import Array, Arrays, process_facts
from harness.runtimes.held import current

WARM_UP_WINDOW = 0.002
WARM_UP_WINDOWS = range(3, 200)
STEADY_WITHIN = 0.97
SLOW_CALL, BRIEF_PAST = 0.02, 0.05  # seconds


@dataclass(frozen=True)
class WarmUp:
    first_call: float
    steady_call: float
    peak_bytes: int | None


def time_calls(call: Callable[[], Any], seconds: float, clock: Callable[[], int] = perf_counter_ns) -> Array:
    """Nanoseconds for each of as many calls as fit, and at least one."""
    now = clock()
    stamps, end = [now], now + seconds * 1e9
    while True:
        call()
        now = clock()
        stamps.append(now)
        if now >= end:
            return np.diff(stamps)


def settle(call: Callable[[], Any], clock: Callable[[], int] = perf_counter_ns) -> float:
    """Call until the time stops falling. Returns the seconds that a call then takes."""
    windows: list[float] = []
    while len(windows) < WARM_UP_WINDOWS.stop:
        windows.append(float(np.median(time_calls(call, WARM_UP_WINDOW, clock))) / 1e9)
        fewest = 2 if windows[-1] > SLOW_CALL else WARM_UP_WINDOWS.start
        if len(windows) >= fewest and windows[-1] > STEADY_WITHIN * min(windows[:-1]):
            break
    return min(windows)


def warm_up(batch: int, feed: Arrays, brief: bool = False) -> WarmUp:
    """With `brief`, a slow call runs once. That does for a runtime which optimizes as it loads."""
    held = current()
    with held.runner.context():
        aligned, start = {name: _aligned(array) for name, array in feed.items()}, perf_counter()
        if held.runner.specialize and not held.target.shapes_vary:
            held.runner.specialize(aligned)
        call = held.calls[batch] = held.runner.bind(aligned)
        (once,) = time_calls(call, 0) / 1e9
        first_call = perf_counter() - start
        steady_call = float(once) if brief and once > BRIEF_PAST else settle(call)
    return WarmUp(first_call, steady_call, process_facts.memory("VmHWM"))


def time_slice(batch: int, lead_in: float | None, seconds: float) -> tuple[bytes, float | None]:
    """Each call's nanoseconds, and the share of the slice spent waiting for a CPU."""
    held = current()
    call = held.calls[batch]
    with held.runner.context():
        lost_share = process_facts.watch_cpu()
        if lead_in is not None:  # refills the caches and wakes the threads, untimed
            time_calls(call, lead_in)
        times = time_calls(call, seconds)
        waited = lost_share()
    return np.maximum(times - _clock_cost(), 1).astype(np.float32).tobytes(), waited


@functools.cache
def _clock_cost() -> float:
    """The nanoseconds that reading the clock adds to each call, beyond what a bare loop costs."""

    def nothing() -> None:
        pass

    def bare_loop(count: int = 1000) -> float:
        start = perf_counter_ns()
        for _ in range(count):
            nothing()
        return (perf_counter_ns() - start) / count

    return max(0.0, float(np.median(time_calls(nothing, 0.0005))) - min(bare_loop() for _ in range(5)))


def _aligned(array: Array) -> Array:
    """A copy on a cache line, so that no variant is luckier with its input than another."""
    if array.dtype.hasobject:
        return array
    room = np.empty(array.nbytes + 64, np.uint8)
    offset = -room.ctypes.data % 64
    aligned = room[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)
    aligned[...] = array
    return aligned
