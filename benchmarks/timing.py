"""How right are speed ratios and verdicts, beside each of four neighbours?

    python benchmarks/timing.py TRIALS.jsonl [--trials 40] [--jobs files forgecnn search]

Trials are appended to the file, so a stopped run goes on.

files     A file, its copy and a version with about 5% more work, for one second each. torch.utils.benchmark
          then gets one second each for the file and its copy.
forgecnn  A default `compare`. The truth is the median of the other runs with no neighbour.
search    The contest of `tune`, between a file and twenty copies of it.
"""

import argparse
import functools
import itertools
import json
import os
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import harness  # isort: skip  # before onnxruntime, to turn off its telemetry
import numpy as np
import onnx
import pandas as pd
from neighbours import KINDS, neighbour
from onnx import helper, numpy_helper
from torch.utils import benchmark

from harness.core import machine
from harness.core.options import Options
from harness.evaluate.processes import Loadable
from harness.evaluate.timing import verdict
from harness.evaluate.timing.session import measure
from harness.graph.session import open_session, session_options
from harness.optimize.search.pair_timer import PairTimer
from harness.records.variants import Cell, VariantResult
from harness.runtimes import Target
from harness.runtimes.onnxruntime import ORT_FP32

# The seconds of a call, and the rows and width of the matrix products that fill them.
CALLS = {"15 µs": (15e-6, 1, 32), "5 ms": (5e-3, 64, 256)}
SECONDS_A_SIDE, GATE_PERCENT, COPIES = 1.0, 2, 20
CONDITIONS = {
    "files": list(itertools.product(CALLS, (1, 2))),
    "forgecnn": [("all", 0)],
    "search": [("15 µs", 1), ("5 ms", 2)],
}


def write_chain(path, layers, width):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0].astype(np.float32)
    nodes = [helper.make_node("MatMul", [f"v{i}", "w"], [f"v{i + 1}"]) for i in range(layers)]
    ends = [
        [helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, ["n", width])] for i in (0, layers)
    ]
    graph = helper.make_graph(nodes, "chain", *ends, [numpy_helper.from_array(rotation, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)


def bare_loop(path, feed, threads, seconds=0.2):
    session = open_session(path, session_options(threads))
    count, means = 3, []
    while len(means) < 5:
        start = time.perf_counter()
        for _ in range(count):
            session.run(None, feed)
        elapsed = time.perf_counter() - start
        means += [elapsed / count] if elapsed > seconds / 10 else []
        count = max(3, int(count * seconds / 5 / elapsed))
    return float(np.median(means))


@functools.cache
def make_files(call, threads):
    seconds, rows, width = CALLS[call]
    feed = {"v0": np.ones((rows, width), np.float32)}
    paths = {name: Path(f"{name}-{width}-{threads}.onnx").resolve() for name in ("file", "copy", "slower")}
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
    names = {"session": open_session(path, session_options(threads)), "feed": feed}
    timer = benchmark.Timer("session.run(None, feed)", globals=names, num_threads=threads)
    return timer.blocked_autorange(min_run_time=SECONDS_A_SIDE).median


def files(kind, call, threads, seed):
    paths, feed = make_files(call, threads)
    cell, variants = Cell(len(feed["v0"]), threads), [VariantResult(name=n, status="ok") for n in paths]
    loadables = [Loadable(each, ORT_FP32, Target(paths[each.name])) for each in variants]
    with neighbour(kind, 6):
        measured = measure(loadables, {cell.batch: feed}, [cell], 3 * SECONDS_A_SIDE, Options(seed=seed))
        theirs = peer(paths["file"], feed, threads) / peer(paths["copy"], feed, threads)
    file, copy, slower = verdict.timings(measured, variants, "file")
    return {
        "copy": [copy.speedup_low, copy.speedup, copy.speedup_high],
        "busy": copy.disturbed,
        "copy_fails": bool(verdict.slowdowns([copy], GATE_PERCENT)),
        "slower_fails": bool(verdict.slowdowns([slower], GATE_PERCENT)),
        "over_bare": file.median_us / 1e6 / bare_loop(paths["file"], feed, threads),
        "peer": theirs,
        "extra": measured.extra_seconds,
    }


@functools.cache
def exported():
    return harness.export()


def forgecnn(kind, *_):
    exported()
    with neighbour(kind, 55):
        results = harness.compare()
    return {
        "timings": {
            f"{t.variant} {t.batch} {t.threads}": [t.speedup_low, t.speedup, t.speedup_high, t.disturbed]
            for t in results.timings
            if t.variant != results.baseline
        },
        "chosen": [f"{row.variant} {row.batch} {row.threads}" for row in results.recommendations],
        "busy": bool(results.too_busy),
        "measuring": results.noise.timing_seconds / results.noise.wall_seconds,
        "extra": results.noise.extra_seconds,
    }


def search(kind, call, threads, _):
    paths, feed = make_files(call, threads)
    with neighbour(kind, 6), ExitStack() as stack:
        timer, cell = PairTimer(ORT_FP32, 60, stack, 10), Cell(len(feed["v0"]), threads)
        copies = (Path(shutil.copy(paths["file"], f"copy-{n}.onnx")).resolve() for n in range(COPIES))
        contests = (timer.contest(paths["file"], paths["file"], copy, cell, feed) for copy in copies)
        return {"kept": sum(contest.gain is not None for contest in contests)}


def accuracy(low, value, high, truth):
    if not len(value):
        return {}
    return {
        "p90 error": f"{np.percentile(np.abs(value / truth - 1), 90):.2%}",
        "holds the truth": f"{np.mean((low <= truth) & (truth <= high)):.0%}",
        "median half-width": f"{np.median(np.log(high / low)) / 2:.2%}",
        "widest": f"{np.max(np.log(high / low)) / 2:.1%}",
    }


def files_summary(rows, _):
    judged = np.array([row.copy for row in rows.itertuples() if not row.busy]).reshape(-1, 3)
    return accuracy(*judged.T, 1) | {
        "too busy": int(rows["busy"].sum()),
        "peer's p90 error": f"{np.percentile(np.abs(rows['peer'] - 1), 90):.1%}",
        "slowdown caught": int(rows["slower_fails"].sum()),
        "copy fails": int(rows["copy_fails"].sum()),
        "over a bare loop": f"{rows['over_bare'].median() - 1:+.1%}",
        "extra time": f"{rows['extra'].median():.1f} s",
    }


def forgecnn_summary(rows, all_rows):
    figures, right = [], 0
    for index, row in rows.iterrows():
        quiet = all_rows[(all_rows["neighbour"] == "none") & (all_rows.index != index)]
        if quiet.empty:
            return {}
        truth = {key: np.median([each[key][1] for each in quiet["timings"]]) for key in row["timings"]}
        figures += [
            [*ends, truth[key]] for key, (*ends, disturbed) in row["timings"].items() if not disturbed
        ]
        usual = pd.DataFrame(quiet["chosen"].tolist()).mode().iloc[0]
        ratios = [truth.get(a, 1) / truth.get(b, 1) for a, b in zip(row["chosen"], usual, strict=True)]
        right += all(abs(ratio - 1) <= 0.03 for ratio in ratios)
    return accuracy(*np.array(figures).reshape(-1, 4).T) | {
        "right verdicts": right,
        "too busy": int(rows["busy"].sum()),
        "measuring": f"{rows['measuring'].median():.0%}",
        "extra time": f"{rows['extra'].median():.1f} s",
    }


def search_summary(rows, _):
    return {"keeps none": int((rows["kept"] == 0).sum())}


JOBS = {
    "files": (files, files_summary),
    "forgecnn": (forgecnn, forgecnn_summary),
    "search": (search, search_summary),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=lambda name: Path(name).resolve())
    parser.add_argument("--trials", type=int, default=40, help="for each condition")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--neighbours", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    arguments.file.touch()
    done = [json.loads(line) for line in arguments.file.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for seed, job, kind in itertools.product(
            range(arguments.trials), arguments.jobs, arguments.neighbours
        ):
            for call, threads in CONDITIONS[job]:
                row = {"job": job, "neighbour": kind, "call": call, "threads": threads, "seed": seed}
                if not any(row.items() <= each.items() for each in done):
                    done.append(row | JOBS[job][0](kind, call, threads, seed))
                    with arguments.file.open("a") as output:
                        print(json.dumps(done[-1]), file=output)
    for job, rows in pd.DataFrame(done).groupby("job", sort=False):
        table = [
            {"neighbour": kind, "trials": len(part)} | JOBS[job][1](part, rows)
            for kind, part in rows.groupby("neighbour", sort=False)
        ]
        print(f"{job}\n\n{pd.DataFrame(table).to_markdown(index=False, disable_numparse=True)}\n")
    print(machine.processor()[0])


if __name__ == "__main__":
    main()
