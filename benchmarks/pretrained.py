"""Tuned image models at batch 1, beside every stock way to speed them up.

    python benchmarks/pretrained.py SCENES [MODEL ...] [--threads 1,2] [--accuracy-aware]

SCENES has a folder of images for each class. A model is a short name below, or any id on the hub.
Everything is written to the current folder.
"""

import argparse
import multiprocessing
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import nncf
import numpy as np
import openvino
import pandas as pd
import psutil
import torch
import transformers
from PIL import Image
from rivals import all_stock, contender, model_data, on_openvino, standings
from sklearn.linear_model import LogisticRegression

from harness.core import machine
from harness.graph.reading import read_outline
from harness.records.tuning import Tuning
from harness.runtimes import Target
from harness.runtimes.onnxruntime.load import load as load_onnx

MODELS = {
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "mobilenet": "timm/mobilenetv3_small_100.lamb_in1k",
    "efficientnet": "timm/efficientnet_b0.ra_in1k",
}
WITH_FITTED_HEAD = ("resnet", "vit")
HEAD_IMAGES, TEST_IMAGES = 240, 300
SECONDS = 600
NNCF_SECONDS = 240


def with_fitted_head(name, scenes):
    """A linear head on the frozen network. Its images take no other part."""
    images = sorted(scenes.resolve().glob("*/*.jpg"))
    random.Random(0).shuffle(images)
    for index, image in enumerate(images[HEAD_IMAGES:]):
        link = Path("test" if index < TEST_IMAGES else "data", image.parent.name, image.name)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(image)
    if not Path(name).exists():
        classes = sorted({image.parent.name for image in images})
        labels = {"id2label": dict(enumerate(classes)), "label2id": {c: i for i, c in enumerate(classes)}}
        processor = transformers.AutoImageProcessor.from_pretrained(MODELS[name])
        model = transformers.AutoModelForImageClassification.from_pretrained(
            MODELS[name], ignore_mismatched_sizes=True, **labels
        )
        head, features = [m for m in model.modules() if isinstance(m, torch.nn.Linear)][-1], []
        with head.register_forward_pre_hook(lambda _, given: features.append(given[0][0])), torch.no_grad():
            for image in images[:HEAD_IMAGES]:
                model.eval()(**processor(Image.open(image), return_tensors="pt"))
        fitted = LogisticRegression(max_iter=1000).fit(
            torch.stack(features), [i.parent.name for i in images[:HEAD_IMAGES]]
        )
        head.weight.data, head.bias.data = (
            torch.tensor(a).float().contiguous() for a in (fitted.coef_, fitted.intercept_)
        )
        model.save_pretrained(name)
        processor.save_pretrained(name)
    return f"hf:{name}", {"data": "data", "test_data": "test"}


def tune_and_watch(name, model, options, threads):
    """Through the command line, so that only the search's own processes count toward its memory."""
    words = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    command = [sys.executable, "-m", "harness", "tune", model, "--name", name, *words]
    process = psutil.Popen(
        [*command, "--batch", "1", "--threads", threads, "--seconds", str(SECONDS)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    searching, peak = threading.Event(), 0

    def follow():
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            if "for up to" in line:
                searching.set()

    threading.Thread(target=follow, daemon=True).start()
    while process.poll() is None:
        time.sleep(0.5)
        try:
            peak = max(
                peak,
                searching.is_set() * sum(p.memory_info().rss for p in [process, *process.children(True)]),
            )
        except psutil.NoSuchProcess:
            continue
    assert process.returncode == 0
    tuning = Tuning.read(Path("reports", name, "tune.json"))
    print(f"{name}: searched for {tuning.seconds:.0f} s, in at most {peak / 2**30:.1f} GiB", flush=True)
    return tuning


def accuracy_aware(fp32, calibration, validation, is_transformer, folder):
    """NNCF gets the same validation rows and the same 1%, and the figure that parity judges."""
    reference = load_onnx(Target(fp32), machine.usable_cores())
    items = [(batch.feed, batch.labels, reference.bind(batch.feed)()[0]) for batch in validation]

    def score(feed, labels, expected, found):
        if labels is not None:
            return float(found.argmax() == labels[0])
        return float(found.argmax() == expected.argmax() or np.ptp(np.sort(expected, None)[-2:]) < 1)

    def validate(compiled, rows):
        scores = [score(*row, compiled(row[0])[0]) for row in rows]
        return float(np.mean(scores)), scores

    model = nncf.quantize_with_accuracy_control(
        openvino.Core().read_model(fp32),
        nncf.Dataset(calibration),
        nncf.Dataset(items, lambda item: item[0]),
        validate,
        max_drop=0.01,
        drop_type=nncf.DropType.RELATIVE,
        model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
    )
    on_openvino("NNCF", model, folder)


def accuracy_aware_in_time(fp32, calibration, validation, is_transformer, folder):
    given, file = (fp32, calibration, validation, is_transformer, folder), folder / "model.NNCF.xml"
    if not file.exists():
        process = multiprocessing.get_context("spawn").Process(target=accuracy_aware, args=given)
        process.start()
        process.join(NNCF_SECONDS)
        process.kill()
    if file.exists():
        return [contender("NNCF accuracy-aware", file, "openvino-fp32")]
    print(f"NNCF gave no accuracy-aware file in {NNCF_SECONDS} s")
    return []


def run(name, scenes, threads, is_accuracy_aware):
    model, options = f"hf:{MODELS.get(name, name)}", {"data": scenes}
    if name in WITH_FITTED_HEAD:
        model, options = with_fitted_head(name, scenes)
    name = name.rpartition("/")[2]
    tuning = tune_and_watch(name, model, options, threads)
    fp32, folder = Path("exports", name, "model.fp32.onnx"), Path("rivals", name)
    folder.mkdir(parents=True, exist_ok=True)
    is_transformer = any(node.op_type == "Softmax" for node in read_outline(fp32).graph)
    with model_data(model, options) as samples:
        calibration = [batch.feed for batch in samples.splits.train.first(64).batches(1)]
        rivals = all_stock(fp32, calibration, folder, "vit" if is_transformer else None)
        if is_accuracy_aware:
            validation = list(samples.splits.validation.batches(1))
            rivals += accuracy_aware_in_time(fp32, calibration, validation, is_transformer, folder)
        return [{"model": name} | row for row in standings(tuning, samples, rivals)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scenes", type=Path)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--accuracy-aware", action="store_true")
    given = parser.parse_args()
    for name in given.models:
        rows = run(name, given.scenes, given.threads, given.accuracy_aware)
        print(pd.DataFrame(rows).to_markdown(index=False), flush=True)
    print(machine.processor()[0])
