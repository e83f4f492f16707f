"""Runtimes that misbehave once they are being timed."""

import dataclasses
import itertools
import os
import sys
import time
from pathlib import Path

from harness.core import process_facts
from harness.runtimes.base import Variant
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.onnxruntime.load import load as load_onnx


def _failing(fault):
    def load(target, threads):
        runner, calls = load_onnx(target, threads), itertools.count()
        return dataclasses.replace(runner, bind=lambda feed: lambda: next(calls) > 50 and fault())

    return load


crashing = _failing(os.abort)
hanging = _failing(lambda: time.sleep(600))
killed = _failing(lambda: os.kill(os.getpid(), 9))


def without_linux(target, threads):
    process_facts.THREADS = process_facts.STATUS = Path("missing")
    return load_onnx(target, threads)


def surroundings():
    return set(sys.modules), dict(os.environ), os.sched_getaffinity(0)


def spoil_rewrite(name, fault):
    from harness.graph.passes.catalog import REWRITES

    runs = {
        "crash": lambda *_: os.abort(),
        "hang": lambda *_: time.sleep(600),
        "programming_error": lambda m, _: m.grpah,
    }
    REWRITES[name] = dataclasses.replace(REWRITES[name], run=runs[fault])


def load_wrong_at_five(target, threads):
    """No check before the timing tries that batch size."""
    runner = load_onnx(target, threads)
    return dataclasses.replace(
        runner, read=lambda result: runner.read([-y if len(y) == 5 else y for y in result])
    )


def copy_fp32(job, path):
    path.write_bytes(job.fp32.read_bytes())


def return_a_recipe(job, path):
    return {"tool": "none"}


WRONG_AT_FIVE = Variant(
    "wrong-at-five",
    "odd_runtimes:load_wrong_at_five",
    file="model.five.onnx",
    builder="odd_runtimes:copy_fp32",
)
NO_FILE = Variant("no-file", ORT_FP32.loader, file="model.none.onnx", builder="odd_runtimes:return_a_recipe")
