"""One job, from an FP32 ONNX file to a checked and timed INT8 file, by the harness, Olive and Polygraphy.

    python benchmarks/peers.py PEER_PYTHON MODEL.onnx BATCH DATA TEST_DATA [hf:PROCESSOR]

PEER_PYTHON belongs to an environment of their own, made from peers-requirements.txt. The data has labels.
Everything is written to the current folder, which should be empty.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from rivals import FP32, check_as_lossy, contender, model_data, race, shown

from harness.core.options import flag
from harness.records.tuning import Tuning
from harness.records.variants import Cell
from harness.reporting import numbers

# Olive sends a heartbeat before it reads its own switch, unless it finds itself in CI.
QUIET = os.environ | {"CI": "1", "OLIVE_DISABLE_TELEMETRY": "1", "POLYGRAPHY_AUTOINSTALL_DEPS": "0"}
# onnxruntime's histogram calibrators, which Olive's search tries, hold every activation of every row.
CALIBRATION_BYTES, MOST_CALIBRATION_ROWS = 25 * 10**6, 1024
SEARCH = {"execution_order": "joint", "sampler": "tpe", "seed": 0, "max_iter": 100, "max_time": 180}
# Polygraphy has no quantizer for onnxruntime, so its user starts with the stock one.
QUANTIZE = """
import sys, numpy as np
from onnxruntime.quantization import quantize_static
((name, rows),) = np.load("calibration.npz").items()
feeds = ({name: row[None]} for row in rows)
quantize_static(sys.argv[1], "polygraphy.onnx", type("Reader", (), {"get_next": lambda _: next(feeds, None)})())
"""
POLYGRAPHY_DATA = """
import numpy as np
def load_data():
    ((name, rows),) = np.load("validation.npz").items()
    return ({name: row[None]} for row in rows)
"""
OLIVE_DATA = """
import numpy as np
from olive.data.registry import Registry
@Registry.register_dataset()
def rows(split, **_):
    ((name, inputs),) = np.load(f"{split}.npz").items()
    return [({name: row}, label) for row, label in zip(inputs, np.load(f"{split}-labels.npy"))]
@Registry.register_post_process()
def top_class(logits, **_):
    return logits.argmax(1)
# A thread count in a metric's inference_settings has no effect in Olive 0.13.
from olive.evaluator.olive_evaluator import OnnxEvaluator
one_thread = {"session_options": {"intra_op_num_threads": 1}}
OnnxEvaluator.get_inference_settings = staticmethod(lambda metric, _: dict(one_thread) if metric.name == "latency" else {})
"""


def with_polygraphy(python, model, _):
    Path("quantize.py").write_text(QUANTIZE)
    Path("polygraphy_data.py").write_text(POLYGRAPHY_DATA)
    tool = [
        Path(python).with_name("polygraphy"),
        "run",
        "--onnxrt",
        "--data-loader-script",
        "polygraphy_data.py",
    ]
    return "polygraphy.onnx", [
        [python, "quantize.py", model],
        [*tool, model, "--save-outputs", "fp32.json"],
        [
            *tool,
            "polygraphy.onnx",
            "--load-outputs",
            "fp32.json",
            "--compare",
            "indices",
            "--postprocess",
            "top-1",
        ],
    ]


def olive_data(name, split, batch):
    return {
        "name": name,
        "user_script": "olive_data.py",
        "load_dataset_config": {"type": "rows", "split": split},
        "post_process_data_config": {"type": "top_class"},
        "dataloader_config": {"type": "default_dataloader", "batch_size": batch},
    }


def with_olive(python, model, batch, search=False):
    Path("olive_data.py").write_text(OLIVE_DATA)
    name, classes = "olive-search" if search else "olive", int(np.load("validation-labels.npy").max()) + 1
    score = {"name": "accuracy_score", "metric_config": {"task": "multiclass", "num_classes": classes}}
    goal = {"priority": 2, "goal": {"type": "percent-max-degradation", "value": 1}}
    metrics = [
        {"name": "accuracy", "type": "accuracy", "data_config": "validation", "sub_types": [score | goal]},
        {
            "name": "latency",
            "type": "latency",
            "data_config": "timed",
            "sub_types": [{"name": "avg", "priority": 1}],
        },
    ]
    config = {
        "input_model": {"type": "ONNXModel", "model_path": model},
        "data_configs": [
            olive_data("calibration", "calibration", 1),
            olive_data("validation", "validation", 8),
            olive_data("timed", "validation", batch),
        ],
        "evaluators": {"judge": {"type": "OnnxEvaluator", "metrics": metrics}},  # it fails without a type
        "evaluator": "judge",
        "passes": {"int8": {"type": "OnnxStaticQuantization", "data_config": "calibration"}},
        "search_strategy": search and SEARCH,
        "output_dir": name,
        "cache_dir": f"{name}-cache",
    }
    Path(f"{name}.json").write_text(json.dumps(config, indent=1))
    return f"{name}/model.onnx", [
        [python, "-m", "olive", "run", "--config", f"{name}.json", "--disable_telemetry"]
    ]


def timed(name, commands):
    start = time.perf_counter()
    with Path(f"{name}.log").open("w") as output:
        statuses = [subprocess.call(each, env=QUIET, stdout=output, stderr=output) for each in commands]
    print(f"{name}: exit statuses {statuses}", flush=True)
    return time.perf_counter() - start


def save_rows(samples):
    """The peers read arrays, so the harness's readers prepare them. That time is not counted."""
    train = samples.splits.train
    calibration = train.first(min(MOST_CALIBRATION_ROWS, CALIBRATION_BYTES // train.sample_bytes))
    for name, split in {"calibration": calibration, "validation": samples.splits.validation}.items():
        np.savez(f"{name}.npz", **split.take(len(split)))
        np.save(f"{name}-labels.npy", split.labels)
        print(f"{len(split)} {name} rows")


def main(python, model, batch, data, test_data, processor=None):
    batch, options = int(batch), {"data": data, "test_data": test_data}
    options |= {"processor": processor} if processor else {}
    words = [
        word for name, value in (options | {"batch": batch}).items() for word in (flag(name), str(value))
    ]
    with model_data(model, options) as samples:
        save_rows(samples)
        routes = {
            "Polygraphy": with_polygraphy(python, model, batch),
            "Olive": with_olive(python, model, batch),
            "Olive with search": with_olive(python, model, batch, search=True),
        }
        seconds = {name: timed(name, commands) for name, (_, commands) in routes.items()}
        tune = [sys.executable, "-m", "harness", "tune", model, "--name", "ours", "--threads", "1", *words]
        seconds["harness"] = timed("harness", [tune])
        files = {name: file for name, (file, _) in routes.items() if Path(file).exists()}
        files["harness"] = f"exports/ours/{Tuning.read(Path('reports/ours/tune.json')).files[0].file}"
        everyone = [contender(FP32, model), *(contender(name, file) for name, file in files.items())]
        checks = check_as_lossy(everyone, samples, batch)
        ((_, _, speedup),) = race(everyone, {batch: samples.feed(batch)}, [Cell(batch, 1)], 10)
    rows = {
        name: {"time to an answer": f"{each:.0f} s", "parity": "no file"} for name, each in seconds.items()
    }
    for each in everyone[1:]:
        rows[each.key] |= {
            "over FP32": shown(speedup(each.key, FP32)),
            "accuracy": numbers.accuracy_change(checks[each.key].parity),
            "signal to noise": numbers.decibels(checks[each.key].parity.sqnr_db),
            "parity": checks[each.key].status,
        }
    print(pd.DataFrame(rows).T.fillna("–").to_markdown())


if __name__ == "__main__":
    main(*sys.argv[1:])
