"""Other programs that want the CPU. Each does arithmetic on 16 MB, so it takes the caches too."""

import contextlib
import os
import random
import subprocess
import sys
import time

import numpy as np

KINDS = ("none", "bursts", "a third", "always")


def spells(kind, period):
    """Seconds of rest and of work, in turn."""
    if kind == "a third":
        yield random.uniform(0, period * 2 / 3), period / 3
    while True:
        yield {
            "bursts": (random.uniform(0.02, 0.6), random.uniform(0.02, 0.4)),
            "a third": (period * 2 / 3, period / 3),
            "always": (0, 10**6),
        }[kind]


def disturb(kind, period):
    cores, values = list(os.sched_getaffinity(0)), np.ones(2**21)
    print(flush=True)
    for rest, work in spells(kind, period):
        time.sleep(rest)
        os.sched_setaffinity(0, [random.choice(cores)])
        end = time.monotonic() + work
        while time.monotonic() < end:
            np.sqrt(values, out=values)


@contextlib.contextmanager
def neighbour(kind, period):
    """`period` is about how long the run takes on a quiet machine."""
    if kind == "none":
        yield
        return
    with subprocess.Popen([sys.executable, __file__, kind, str(period)], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    disturb(sys.argv[1], float(sys.argv[2]))
