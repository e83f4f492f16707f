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
from rivals import BF16, STOCK, all_stock, contender, model_data, race, shown

import harness
from harness.core import machine
from harness.records.variants import Cell
from harness.reporting.numbers import duration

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
    folder, cells = Path("exports", name), [Cell(batch, threads) for threads in THREADS for batch in batches]
    with model_data(model, options) as samples, tempfile.TemporaryDirectory() as scratch:
        calibration = [batch.feed for batch in samples.splits.train.first(128).batches(1)]
        rivals = all_stock(folder / "model.fp32.onnx", calibration, Path(scratch))
        ours = {
            (f.batch, f.threads): contender("tuned", folder / f.file, batch=f.batch, threads=f.threads)
            for f in tuning.files
        }
        for cell, times, speedup in race(
            [*rivals, *ours.values()], {b: samples.feed(b) for b in batches}, cells, 12
        ):
            tuned = ours[cell].key
            best = min(
                (rival.key for rival in rivals if rival.key in times and rival.key != BF16), key=times.get
            )
            yield {
                "model": name,
                **cell._asdict(),
                "tuned": duration(times[tuned]),
                "over stock INT8": shown(speedup(tuned, STOCK)),
                "fastest rival": best,
                "over that": shown(speedup(tuned, best)),
                "over OpenVINO BF16": shown(speedup(tuned, BF16)),
            }


if __name__ == "__main__":
    chosen = [job for job in jobs(Path(sys.argv[1])) if job[0] in (sys.argv[2:] or job)]
    rows = [row for name, make, batches in chosen for row in run(name, *make(), batches)]
    print(pd.DataFrame(rows).to_markdown(index=False), machine.processor()[0], sep="\n\n")
