"""Runtimes that misbehave once they are being timed."""

import dataclasses
import itertools
import os
import sys
import time
from pathlib import Path

from harness.measure import facilities
from harness.runtimes import ort


def _failing(fault):
    def load(target, threads):
        runner, calls = ort.load(target, threads), itertools.count()
        return dataclasses.replace(runner, bind=lambda feed: lambda: next(calls) > 50 and fault())

    return load


crashing = _failing(os.abort)
hanging = _failing(lambda: time.sleep(600))
killed = _failing(lambda: os.kill(os.getpid(), 9))


def without_linux(target, threads):
    facilities.THREADS = facilities.STATUS = Path("missing")
    return ort.load(target, threads)


def surroundings():
    return set(sys.modules), dict(os.environ), os.sched_getaffinity(0)
