"""The speed and memory of the harness itself, through its command line.

    python benchmarks/overheads.py [measuring export checks memory sweep]

It works in a temporary folder, on data that it makes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from sklearn.datasets import load_digits

import harness

RESNET, RELEASED = "hf:microsoft/resnet-50", "eb6b14f"
BARE_EXPORT = """
import sys, torch
from onnxruntime import quantization as q
from sklearn.datasets import load_digits
from torch.ao import quantization as ao
from harness.runtimes.torch import jit
from harness_models.forgecnn import ForgeCNN

model = ForgeCNN().eval()
model.load_state_dict(torch.load(sys.argv[1])["state_dict"])
rows = torch.tensor(load_digits().images[:1221, None]).float()
torch.onnx.export(model, (rows[:2],), "a.onnx", dynamic_shapes=({0: "batch"},), opset_version=18, external_data=False)
q.quant_pre_process("a.onnx", "b.onnx")
for form in q.QuantFormat:
    feeds = iter([{"x": batch.numpy()} for batch in rows.split(256)])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    q.quantize_static("b.onnx", f"{form}.onnx", reader, form, None, True, True, q.QuantType.QUInt8)
jit.save(jit.freeze(jit.trace(model, rows[:2])), "a.pt")
ao.fuse_modules(model.features, [["conv1", "relu1"], ["conv2", "relu2"]], inplace=True)
ao.fuse_modules(model.head, ["fc1", "relu"], inplace=True)
model.qconfig = ao.get_default_qconfig("x86")
ao.prepare(model, inplace=True)
for batch in rows.split(256):
    model(batch)
jit.save(jit.freeze(jit.trace(ao.convert(model), rows[:2])), "b.pt")
"""
NET = """
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))
"""


def run(*arguments, **settings):
    """Seconds, and the peak memory of all its processes together."""
    start, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([sys.executable, *map(str, arguments)], **quiet, **settings)
    while True:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            assert process.wait(0.1) == 0, arguments
        except psutil.TimeoutExpired, psutil.NoSuchProcess:
            continue
        return time.perf_counter() - start, peak


def command(*arguments):
    return run("-m", "harness", *arguments)


def save_images(folder, count):
    Path(folder).mkdir()
    for index in range(count):
        pixels = np.random.default_rng(index).integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(f"{folder}/{index}.png")


def compare_by_default(model, name):
    seconds, _ = command("compare", model)
    noise = json.loads(Path("reports", name, "results.json").read_text())["noise"]
    timed = noise["timing_seconds"]
    print(
        f"A default compare of {name}, with exports in place: {seconds:.0f} s, {timed / seconds:.0%} measuring, "
        f"{noise['extra_seconds']:.0f} s on what was spoiled"
    )


def measuring():
    print(f"A default compare from an empty folder: {command('compare')[0]:.0f} s")
    compare_by_default("forgecnn", "forgecnn")
    save_images("images", 40)
    command("export", RESNET, "--data", "images")
    compare_by_default(RESNET, "resnet-50")


def export():
    checkpoint = harness.train().checkpoint
    times = [
        [
            run("-c", BARE_EXPORT, checkpoint)[0],
            *(command("export", "--weights", checkpoint, "--name", f"run-{trial}")[0] for _ in range(2)),
        ]
        for trial in range(3)
    ]
    bare, first, again = np.median(times, 0)
    print(
        f"export: {first:.1f} s, {first / bare:.2f}× a bare script; a repeat takes {again:.1f} s, or {again / first:.2f} of that"
    )


def checks():
    """Against the first release, which took a file on trust after one probe. They run in turns."""
    Path("released").mkdir()
    source = subprocess.check_output(["git", "-C", Path(__file__).parents[1], "archive", RELEASED])
    subprocess.run(["tar", "-x", "-C", "released"], input=source, check=True)
    Path("released/models").rename("released/harness_models")
    save_images("images", 40)
    jobs = {
        "ForgeCNN": (["--weights", harness.train().checkpoint], 5),
        "ResNet-50": ([RESNET, "--data", "images"], 3),
    }
    for name, (options, trials) in jobs.items():
        times = []
        for trial in range(trials):
            arguments = ["-m", "harness", "export", *options, "--name", f"{name}-{trial}"]
            before = run(*arguments, "--exports", "old", env=os.environ | {"PYTHONPATH": "released"})[0]
            times.append([before, run(*arguments)[0], run(*arguments)[0]])
        before, first, again = np.transpose(times)
        print(
            f"{name}: a first export takes {np.median(first):.1f} s, {spread(first / before)} of the first release's;"
            f" a repeat takes {spread(again / first)} of that"
        )


def spread(ratios):
    return f"{np.median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"


def memory():
    Path("net.py").write_text(NET)
    peaks = []
    for count in (300, 3000):
        save_images(str(count), count)
        options = ["--data", count, "--input-shape", "3,224,224", "--normalize", "unit", "--name", count]
        peaks.append(
            command("compare", "net.py:build", *options, "--seconds", 1, "--batch", 1, "--threads", 1)[1]
        )
    print(
        f"Peak memory with 300 and 3,000 images: {peaks[0] / 1e6:.0f} and {peaks[1] / 1e6:.0f} MB ({peaks[1] / peaks[0] - 1:+.0%})"
    )


def sweep():
    fp32 = harness.export().folder / "model.fp32.onnx"
    np.save("rows.npy", load_digits().images[:, None])
    entries = "".join(f'[[models]]\nmodel = "{fp32}"\nname = "m{number}"\n' for number in range(10))
    Path("plan.toml").write_text(f'data = "rows.npy"\nseconds = 0.5\nbatch = [1]\nthreads = [1]\n{entries}')
    options = ["--data", "rows.npy", "--seconds", 0.5, "--batch", 1, "--threads", 1]
    by_hand = sum(command("compare", fp32, *options, "--name", f"m{number}")[0] for number in range(10))
    print(f"A sweep of ten models: {command('sweep', 'plan.toml')[0] / by_hand:.2f}× ten calls of compare")
    place = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "at.json",
    ]
    roles = (["scheduler", "--port", "0"], ["worker", "--no-nanny"], ["worker", "--no-nanny"])
    cluster = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *place], stderr=subprocess.DEVNULL)
        for role in roles
    ]
    try:
        time.sleep(5)
        address = json.loads(Path("at.json").read_text())["address"]
        print(
            f"On Dask, on this host: {command('sweep', 'plan.toml', '--scheduler', address, '--name', 'dask')[0] / by_hand:.2f}×"
        )
    finally:
        for process in cluster:
            process.kill()


if __name__ == "__main__":
    for part in (measuring, export, checks, memory, sweep):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                part()
                sys.stdout.flush()
