"""Tuned CNNs beside every stock way to speed them up.

    python benchmarks/tuned_cnns.py DATA [MODEL ...]

DATA holds optdigits/optdigits.tra, optdigits/optdigits.tes and scenes/. Exports go to the current folder.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import small_cnns
from rivals import all_stock, model_data, standings

import harness
from harness.core import machine

THREADS = [1, 2]


def jobs(data):
    """Each model, with its options and batch sizes."""
    digits = {"data": data / "optdigits/optdigits.tra", "test_data": data / "optdigits/optdigits.tes"}
    yield "forgecnn", lambda: ("forgecnn", digits), [1, 128]
    yield "scenecnn", lambda: ("scenecnn", {"data": data / "scenes"}), [1, 8]
    for name in small_cnns.NETWORKS:
        yield name, partial(small_cnns.trained, name, data), [1, 32]


def run(name, model, options, batches):
    tuning = harness.tune(model, name=name, batch=batches, threads=THREADS, seconds=240, **options)
    with model_data(model, options) as samples, tempfile.TemporaryDirectory() as scratch:
        calibration = [batch.feed for batch in samples.splits.train.first(128).batches(1)]
        rivals = all_stock(Path("exports", name, "model.fp32.onnx"), calibration, Path(scratch))
        for row in standings(tuning, samples, rivals):
            yield {"model": name} | row
    print(f"{name}: searched for {tuning.seconds:.0f} s", flush=True)


if __name__ == "__main__":
    chosen = [job for job in jobs(Path(sys.argv[1])) if job[0] in (sys.argv[2:] or job)]
    for name, make, batches in chosen:
        print(pd.DataFrame(run(name, *make(), batches)).to_markdown(index=False), flush=True)
    print(machine.processor()[0])
