"""Tuned pretrained models at batch 1 on one thread, beside stock INT8, quantize_dynamic and NNCF.

    python benchmarks/pretrained.py SCENES SENTENCES.txt [resnet vit distilbert minilm]

SCENES has a folder of images for each class, and SENTENCES.txt has 2,000 lines of English or more.
Everything is written to the current folder. Without VNNI is checked where qemu-x86_64 is installed.
"""

import multiprocessing
import random
import shutil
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
from rivals import (
    FP32,
    STOCK,
    check_as_lossy,
    contender,
    dynamic,
    model_data,
    on_openvino,
    race,
    shown,
    static,
)
from sklearn.linear_model import LogisticRegression

from harness.core import machine
from harness.records.tuning import Tuning
from harness.records.variants import Cell
from harness.reporting import numbers
from harness.runtimes import Target
from harness.runtimes.onnxruntime.load import load as load_onnx
from harness.tasks.channels import decibels

MODELS = {
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
}
HEAD_IMAGES, TEST_IMAGES = 240, 300
SECONDS = 600
NNCF_SECONDS = 240
ON_HASWELL = (
    "import sys, numpy, onnxruntime; session = onnxruntime.InferenceSession(sys.argv[1]);"
    "numpy.save('emulated.npy', session.run(None, dict(numpy.load('feed.npz')))[0])"
)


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


def tune_and_watch(name, model, options, runtime):
    """Through the command line, so that only the search's own processes count toward its memory."""
    words = [word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    command = [sys.executable, "-m", "harness", "tune", model, "--name", name, "--runtime", runtime, *words]
    process = psutil.Popen(
        [*command, "--batch", "1", "--threads", "1", "--seconds", str(SECONDS)],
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
    print(f"{name}, {runtime}: searched for {tuning.seconds:.0f} s, in at most {peak / 2**30:.1f} GiB")
    return Path("exports", name, tuning.files[0].file)


def accuracy_aware(fp32, calibration, validation, is_transformer, kind, folder):
    """NNCF gets the same validation rows and the same 1%, and the figure that parity judges."""
    reference = load_onnx(Target(fp32), machine.usable_cores())
    items = [(batch.feed, batch.labels, reference.bind(batch.feed)()[0]) for batch in validation]

    def score(feed, labels, expected, found):
        if labels is not None:
            return float(found.argmax() == labels[0])
        if kind == "logits":
            return float(found.argmax() == expected.argmax() or np.ptp(np.sort(expected, None)[-2:]) < 1)
        return float((found * expected).sum() / np.linalg.norm(found) / np.linalg.norm(expected))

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


def without_vnni(fp32, tuned, feed):
    np.savez("feed.npz", **feed)
    subprocess.run(["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_HASWELL, tuned], check=True)
    expected, here = (load_onnx(Target(path), 1).bind(feed)()[0] for path in (fp32, tuned))
    levels = [
        decibels(np.square(expected).sum(), np.square(expected - f).sum())
        for f in (here, np.load("emulated.npy"))
    ]
    print(f"On {len(expected)} samples: {levels[0]:.1f} dB here, and {levels[1]:.1f} dB without VNNI")


def run(name, model, options):
    ours = [contender("ort-tuned", tune_and_watch(name, model, options, "onnxruntime"))]
    if name == "resnet":
        ours.append(
            contender("openvino-tuned", tune_and_watch(name, model, options, "openvino"), "openvino-fp32")
        )
    fp32, folder = Path("exports", name, "model.fp32.onnx"), Path("rivals", name)
    folder.mkdir(parents=True, exist_ok=True)
    with model_data(model, options) as samples:
        calibration = [batch.feed for batch in samples.splits.train.first(64).batches(1)]
        rivals = [static(STOCK, fp32, calibration, folder), dynamic(fp32, folder)]
        given = (fp32, calibration, list(samples.splits.validation.batches(1)), name != "resnet")
        kind = next(iter(samples.signature.output_kinds.values()))
        by_nncf = multiprocessing.get_context("spawn").Process(
            target=accuracy_aware, args=(*given, kind, folder)
        )
        if not (folder / "model.NNCF.xml").exists():
            by_nncf.start()
            by_nncf.join(NNCF_SECONDS)
            by_nncf.kill()
        if (folder / "model.NNCF.xml").exists():
            rivals.append(contender("NNCF accuracy-aware", folder / "model.NNCF.xml", "openvino-fp32"))
        else:
            print(f"{name}: NNCF gave no file in {NNCF_SECONDS} s")
        everyone = [contender(FP32, fp32), *rivals, *ours]
        checks = check_as_lossy(everyone, samples, 1)
        ((_, times, speedup),) = race(everyone, {1: samples.feed(1)}, [Cell(1, 1)], 20)
        if shutil.which("qemu-x86_64"):
            without_vnni(fp32, ours[0].target.path, samples.splits.test.take(2))
    return [
        {
            "model": name,
            "file": each.key,
            "per call": numbers.duration(times.get(each.key)),
            "over FP32": shown(speedup(each.key, FP32)),
            "over stock INT8": shown(speedup(each.key, STOCK)),
            "parity": checks[each.key].status,
            "accuracy": numbers.accuracy_cost(
                checks[each.key].parity, "fp32" if each.key == FP32 else "lower"
            ),
            "signal to noise": numbers.decibels(checks[each.key].parity and checks[each.key].parity.sqnr_db),
        }
        for each in everyone
    ]


if __name__ == "__main__":
    scenes, sentences, *names = sys.argv[1:]
    for name in names or MODELS:
        as_text = f"hf:{MODELS[name]}", {"data": sentences, "sequence_length": 64}
        rows = run(name, *(with_fitted_head(name, Path(scenes)) if name in ("resnet", "vit") else as_text))
        print(pd.DataFrame(rows).to_markdown(index=False), flush=True)
    print(machine.processor()[0])
