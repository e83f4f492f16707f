"""What Linux tells a worker about itself. Each function returns None or False where it is missing."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

THREADS = Path("/proc/self/task")
STATUS = Path("/proc/self/status")
WAKING_SECONDS = 0.0002  # an idle core takes less to start a thread


def pin(cores: list[int]) -> bool:
    try:
        for thread in THREADS.iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)
    except OSError, AttributeError:
        return False
    return True


def memory(field: str) -> int | None:
    """VmRSS or VmHWM. getrusage will not do: its peak is inherited from the parent."""
    with contextlib.suppress(OSError):
        for line in STATUS.read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024
    return None


def _cpu_nanoseconds(thread: str) -> int:
    # The id that pthread_getcpuclockid gives. Unlike /proc, this clock does not lag by a tick.
    return time.clock_gettime_ns(~int(thread) << 3 | 6)


def _is_kept_waiting(thread: str) -> bool:
    """Ready to run, and yet not running."""
    before, end = _cpu_nanoseconds(thread), time.perf_counter() + WAKING_SECONDS
    while (THREADS / thread / "stat").read_bytes().rpartition(b")")[2].split()[0] == b"R":
        if _cpu_nanoseconds(thread) > before:
            return False
        if time.perf_counter() > end:
            return True
    return False


def _usage() -> dict[str, tuple[int, int]]:
    """The nanoseconds that each thread has run, and has waited for a CPU."""
    threads = {}
    for folder in THREADS.iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            waited = int((folder / "schedstat").read_bytes().split()[1])
            threads[folder.name] = _cpu_nanoseconds(folder.name), waited
    return threads


def watch_cpu() -> Callable[[], float | None]:
    """Returns a function for the share of the time from now on in which a thread was kept off its CPU."""
    try:
        before = _usage()
    except OSError:
        before = {}
    start = time.perf_counter_ns()

    def lost_share() -> float | None:
        if not before:
            return None
        elapsed, after = time.perf_counter_ns() - start, _usage()
        ran, waited = (sum(now[i] - before.get(t, (0, 0))[i] for t, now in after.items()) for i in (0, 1))
        # Threads that only wait for one another leave no time in which another program could have run.
        unused = max(len(os.sched_getaffinity(0)) * elapsed - ran, 0)
        with contextlib.suppress(OSError):
            # Linux counts a wait once it is over, so it shows none for a thread that never got its turn.
            if any(map(_is_kept_waiting, after.keys() - {str(threading.get_native_id())})):
                waited = unused
        return min(waited, unused) / elapsed

    return lost_share
