"""One job, from an FP32 ONNX file to a checked and timed INT8 file, by the harness, Olive and Polygraphy.

    python benchmarks/peers.py PEER_PYTHON MODEL.onnx BATCH DATA TEST_DATA [hf:PROCESSOR]

PEER_PYTHON belongs to an environment of their own, with olive-ai, polygraphy and onnxruntime installed.
Everything is written to the current folder.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from rivals import FP32, contender, race, shown

import harness
from harness.job.job import open_job
from harness.measure.lanes import Cell
from harness.options import Options
from harness.parity.check import Checker
from harness.rendering import figures

# Olive sends a heartbeat before it reads its own switch, unless it finds itself in CI.
QUIET = os.environ | {"CI": "1", "OLIVE_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
# Polygraphy has no quantizer for onnxruntime, so its user starts with the stock one.
QUANTIZE = """
import sys, numpy as np
from onnxruntime.quantization import quantize_static
rows = dict(np.load("calibration.npz"))
feeds = ({name: array[row : row + 1] for name, array in rows.items()} for row in range(len(*rows.values())))
quantize_static(sys.argv[1], "polygraphy.onnx", type("Reader", (), {"get_next": lambda _: next(feeds, None)})())
"""
POLYGRAPHY_DATA = """
import numpy as np
def load_data():
    rows = dict(np.load("calibration.npz"))
    return ({name: array[row : row + 1] for name, array in rows.items()} for row in range(32))
"""
OLIVE_DATA = """
import numpy as np
from olive.data.registry import Registry
@Registry.register_dataset()
def rows(**_):
    ((name, array),) = np.load("calibration.npz").items()
    return [({name: row}, 0) for row in array]
"""


def with_polygraphy(python, model):
    Path("quantize.py").write_text(QUANTIZE)
    Path("polygraphy_data.py").write_text(POLYGRAPHY_DATA)
    tool = [
        Path(python).with_name("polygraphy"),
        "run",
        "--onnxrt",
        "--data-loader-script",
        "polygraphy_data.py",
    ]
    yield [python, "quantize.py", model]
    yield [*tool, model, "--save-outputs", "fp32.json"]
    yield [*tool, "polygraphy.onnx", "--load-outputs", "fp32.json"]


def with_olive(python, model):
    Path("olive_data.py").write_text(OLIVE_DATA)
    data = {"name": "rows", "user_script": "olive_data.py", "load_dataset_config": {"type": "rows"}}
    latency = {"name": "latency", "type": "latency", "data_config": "rows", "sub_types": [{"name": "avg"}]}
    config = {
        "input_model": {"type": "ONNXModel", "model_path": model},
        "data_configs": [data | {"dataloader_config": {"batch_size": 1}}],
        "evaluators": {"timer": {"metrics": [latency]}},
        "evaluator": "timer",
        "passes": {"int8": {"type": "OnnxStaticQuantization", "data_config": "rows"}},
        "output_dir": "olive",
    }
    Path("olive.json").write_text(json.dumps(config))
    yield [python, "-m", "olive", "run", "--config", "olive.json", "--disable_telemetry"]


def timed(commands, log):
    start = time.perf_counter()
    with Path(log).open("w") as output:
        statuses = [subprocess.call(each, env=QUIET, stdout=output, stderr=output) for each in commands]
    print(f"{log}: exit statuses {statuses}")
    return time.perf_counter() - start


def main(python, model, batch, data, test_data, processor=None):
    batch, options = (
        int(batch),
        {"data": data, "test_data": test_data} | ({"processor": processor} if processor else {}),
    )
    with open_job(model, Options(**options), exports=False) as job:
        job.read_data()
        job.rest()
        np.savez("calibration.npz", **job.splits.train.take(128))
        seconds = {
            "Polygraphy": timed(with_polygraphy(python, model), "polygraphy.log"),
            "Olive": timed(with_olive(python, model), "olive.log"),
        }
        start = time.perf_counter()
        tuning = harness.tune(model, name="ours", batch=batch, threads=1, **options)
        seconds["harness"] = time.perf_counter() - start
        files = {
            "Polygraphy": "polygraphy.onnx",
            "Olive": "olive/model.onnx",
            "harness": f"exports/ours/{tuning.files[0].file}",
        }
        everyone = [contender(FP32, model), *(contender(name, file) for name, file in files.items())]
        for each in everyone[1:]:
            each.result.precision = "lower"
        Checker(everyone[0], job.splits.test, job.signature, job.options).check_all(everyone[1:], [batch])
        ((_, _, speedup),) = race(everyone, {batch: job.feed(batch)}, [Cell(batch, 1)], 8)
    rows = [
        {
            "tool": each.key,
            "time to an answer": f"{seconds[each.key]:.0f} s",
            "over FP32": shown(speedup(each.key, FP32)),
            "accuracy": figures.accuracy_change(each.result.parity),
            "parity": each.result.status,
        }
        for each in everyone[1:]
    ]
    print(pd.DataFrame(rows).to_markdown(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
