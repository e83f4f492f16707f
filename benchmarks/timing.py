"""How right are the speed ratios? Our schedule beside torch.utils.benchmark, on files whose ratio is known.

    python benchmarks/timing.py TRIALS.jsonl [--trials 40]

Trials are appended to the file, so a stopped run goes on. Each times a file, its copy and a version
with about 5% more work for one second each, then gives the peer one second each for the file and its copy.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from onnx import helper, numpy_helper
from torch.utils import benchmark

from harness.measure import machine, verdict
from harness.measure.lanes import Cell, Contender
from harness.measure.session import measure
from harness.options import Options
from harness.records.variants import VariantResult
from harness.runtimes import Target, ort
from harness.runtimes.registry import ORT_LOADER

# The seconds of a call, and the rows and width of the matrix products that fill them.
CALLS = {"15 µs": (15e-6, 1, 32), "5 ms": (5e-3, 64, 256)}
SECONDS_A_SIDE = 1.0
GATE_PERCENT = 2


def be_a_neighbour():
    """Bursts of arithmetic and memory traffic, on one core or another, about 40% of the time."""
    cores, values = machine.allowed_cores(), np.ones(2**21)
    while True:
        os.sched_setaffinity(0, [random.choice(cores)])
        end = time.monotonic() + random.uniform(0.02, 0.4)
        while time.monotonic() < end:
            np.sqrt(values, out=values)
        time.sleep(random.uniform(0.02, 0.6))


@contextlib.contextmanager
def neighbour(wanted):
    process = (
        subprocess.Popen([sys.executable, __file__, "--neighbour"], stdout=subprocess.PIPE)
        if wanted
        else None
    )
    try:
        if process:
            process.stdout.readline()
        yield
    finally:
        if process:
            process.kill()
            process.communicate()


def write_chain(path, layers, width):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0].astype(np.float32)
    nodes = [helper.make_node("MatMul", [f"v{i}", "w"], [f"v{i + 1}"]) for i in range(layers)]
    ends = [
        [helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, ["n", width])] for i in (0, layers)
    ]
    graph = helper.make_graph(nodes, "chain", *ends, [numpy_helper.from_array(rotation, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)


def bare_loop(path, feed, threads, seconds=0.2):
    session = ort.open_session(path, ort.session_options(threads))
    count, means = 3, []
    while len(means) < 5:
        start = time.perf_counter()
        for _ in range(count):
            session.run(None, feed)
        elapsed = time.perf_counter() - start
        means += [elapsed / count] if elapsed > seconds / 10 else []
        count = max(3, int(count * seconds / 5 / elapsed))
    return float(np.median(means))


def make_files(folder, seconds, rows, width, threads):
    feed = {"v0": np.ones((rows, width), np.float32)}
    paths = {name: folder / f"{name}-{width}-{threads}.onnx" for name in ("file", "copy", "slower")}
    times = {}
    for layers in (10, 50):
        write_chain(paths["file"], layers, width)
        times[layers] = bare_loop(paths["file"], feed, threads)
    each = (times[50] - times[10]) / 40
    layers = round(10 + (seconds - times[10]) / each)
    write_chain(paths["file"], layers, width)
    shutil.copy(paths["file"], paths["copy"])
    write_chain(paths["slower"], layers + max(1, round(0.05 * seconds / each)), width)
    return paths, feed


def peer(path, feed, threads):
    names = {"session": ort.open_session(path, ort.session_options(threads)), "feed": feed}
    timer = benchmark.Timer("session.run(None, feed)", globals=names, num_threads=threads)
    return timer.blocked_autorange(min_run_time=SECONDS_A_SIDE).median


def trial(paths, feed, threads, seed):
    batch = len(feed["v0"])
    contenders = [
        Contender(VariantResult(name=n, status="ok"), ORT_LOADER, Target(p)) for n, p in paths.items()
    ]
    start = time.perf_counter()
    measured = measure(
        contenders, {batch: feed}, [Cell(batch, threads)], 3 * SECONDS_A_SIDE, Options(seed=seed)
    )
    wall = time.perf_counter() - start
    file, copy, slower = verdict.timings(measured, [contender.result for contender in contenders], "file")
    return {
        "copy": [copy.speedup_low, copy.speedup, copy.speedup_high],
        "slower": [slower.speedup_low, slower.speedup, slower.speedup_high],
        "copy_fails": bool(verdict.slowdowns([copy], GATE_PERCENT)),
        "slower_fails": bool(verdict.slowdowns([slower], GATE_PERCENT)),
        "us": file.median_us,
        "bare_us": 1e6 * bare_loop(paths["file"], feed, threads),
        "peer": peer(paths["file"], feed, threads) / peer(paths["copy"], feed, threads),
        "wall": wall,
    }


def summary(rows):
    low, ratio, high = np.array(rows["copy"].tolist()).T
    slower = np.array(rows["slower"].tolist())[:, 1]
    ours, theirs = (100 * np.percentile(np.abs(each - 1), 90) for each in (ratio, rows["peer"]))
    return pd.Series(
        {
            "trials": len(rows),
            "p90 error": f"{ours:.2f}%",
            "peer's": f"{theirs:.1f}%",
            "peer ÷ ours": f"{theirs / ours:.1f}",
            "holds 1": f"{np.mean((low <= 1) & (high >= 1)):.0%}",
            "half-width": f"{50 * np.median(high - low):.2f}%",
            "slowdown": f"{100 * (1 / np.median(slower) - 1):.1f}%",
            "caught": f"{rows['slower_fails'].mean():.0%}",
            "copy fails": int(rows["copy_fails"].sum()),
            "over bare loop": f"{np.median(rows['us'] / rows['bare_us']) - 1:+.1%}",
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--trials", type=int, default=40, help="for each of the eight conditions")
    arguments = parser.parse_args()
    arguments.file.touch()
    done = len(arguments.file.read_text().splitlines())
    plan = list(itertools.product(range(arguments.trials), ("quiet", "neighbour"), CALLS, (1, 2)))[done:]
    with tempfile.TemporaryDirectory() as folder:
        files = {(c, t): make_files(Path(folder), *CALLS[c], t) for c, t in {(c, t) for _, _, c, t in plan}}
        for seed, noise, call, threads in plan:
            with neighbour(noise == "neighbour"):
                row = {"machine": noise, "call": call, "threads": threads} | trial(
                    *files[call, threads], threads, seed
                )
            with arguments.file.open("a") as output:
                print(json.dumps(row), file=output)
    rows = pd.read_json(arguments.file, lines=True)
    table = rows.groupby(["machine", "call", "threads"], sort=False).apply(summary).reset_index()
    table = pd.concat(
        [table, pd.DataFrame([{"machine": "all", "call": "", "threads": ""} | dict(summary(rows))])]
    )
    print(table.to_markdown(index=False, disable_numparse=True))
    print(f"\n{machine.processor()[0]}. Our median wall time for three files: {rows['wall'].median():.1f} s.")


if __name__ == "__main__":
    if sys.argv[1:] == ["--neighbour"]:
        print(flush=True)
        be_a_neighbour()
    main()
