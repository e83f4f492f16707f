"""What Linux tells a worker about itself. Each function returns None or False where it is missing."""

import contextlib
import os
from pathlib import Path

THREADS = Path("/proc/self/task")
STATUS = Path("/proc/self/status")


def pin(cores: list[int]) -> bool:
    try:
        for thread in THREADS.iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)
    except (OSError, AttributeError):
        return False
    return True


def memory(field: str) -> int | None:
    """VmRSS or VmHWM. getrusage will not do: its peak is inherited from the parent."""
    with contextlib.suppress(OSError):
        for line in STATUS.read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024
    return None


def schedule_files() -> list[Path]:
    return list(THREADS.glob("*/schedstat"))


def nanoseconds_waited(files: list[Path]) -> int | None:
    """How long these threads have been ready to run but kept off the CPU."""
    try:
        return sum(int(file.read_bytes().split()[1]) for file in files) if files else None
    except OSError:
        return None
