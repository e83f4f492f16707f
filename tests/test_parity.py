"""Each variant of the main job against its model, and the faults that parity must catch."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from harness_models.forgecnn import ForgeCNN
from onnx import numpy_helper
from sklearn.datasets import load_digits
from support import QUICK, run_onnx

import harness
from harness.records.manifest import Manifest
from harness.runtimes import Target
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch import channels_last, jit

pytestmark = pytest.mark.parity

SEVEN = [
    "torch-eager",
    "torch-channels-last",
    "torchscript",
    "torch-int8",
    "ort-fp32",
    "ort-int8-static",
    "ort-int8-qdq",
]
IMAGES = load_digits().images[:, None].astype(np.float32)


@pytest.fixture(scope="module")
def exports(digits_run):
    return digits_run[0] / "exports" / "forgecnn"


@pytest.fixture(scope="module")
def reference(exports):
    model = ForgeCNN().eval()
    model.load_state_dict(
        torch.load(exports / Manifest.read(exports / "manifest.json").checkpoint)["state_dict"]
    )
    with torch.no_grad():
        return model(torch.from_numpy(IMAGES)).numpy()


def sqnr(expected, found):
    return 10 * np.log10(np.square(expected).sum() / np.square(expected - found).sum())


def run_file(path, images):
    if path.suffix == ".onnx":
        return run_onnx(path, images)[0]
    with torch.no_grad():
        return jit.load(path)(torch.from_numpy(images)).numpy()


@pytest.mark.parametrize("name", SEVEN)
def test_every_variant_passes_and_is_timed_at_every_batch_size(digits_run, name):
    results = digits_run[1]
    variant = results.variant(name)
    assert (variant.status, variant.parity.passed) == ("ok", True)
    assert variant.accuracy > 0.93
    timed = {timing.batch for timing in results.timings if timing.variant == name}
    assert timed == {1, 8, 32, 128}
    assert name == results.baseline or timed <= variant.parity.samples.keys()


@pytest.mark.parametrize("batch", [1, 7, 32, 500])
@pytest.mark.parametrize("name", SEVEN[2:])
def test_the_saved_file_gives_the_models_logits(digits_run, exports, reference, name, batch):
    variant = digits_run[1].variant(name)
    found = run_file(exports / variant.file, IMAGES[:batch])
    assert variant.size_bytes == (exports / variant.file).stat().st_size
    if variant.precision == "fp32":
        np.testing.assert_allclose(found, reference[:batch], atol=1e-4)
    else:
        assert sqnr(reference[:batch], found) > 22


@pytest.mark.parametrize("name", ["torch-int8", "ort-int8-static", "ort-int8-qdq"])
def test_all_four_layers_of_an_int8_variant_run_on_integer_kernels(digits_run, name):
    kernels = digits_run[1].variant(name).kernels
    assert sum(kernels.integer.values()) == 4
    assert not kernels.floating


def test_the_saved_pytorch_int8_file_calls_quantized_operators(exports):
    graph = str(jit.load(exports / "model.torch-int8.pt").graph)
    assert (graph.count("quantized::conv2d_relu"), graph.count("quantized::linear")) == (2, 2)


def test_channels_last_reaches_the_inner_feature_maps():
    layouts = []

    def watch(module, _, output):
        if isinstance(module, torch.nn.Conv2d):
            layouts.append(
                output.is_contiguous(memory_format=torch.channels_last) and not output.is_contiguous()
            )

    threads = torch.get_num_threads()
    runner = channels_last.load(
        Target(module=ModuleSource("python", "harness_models.forgecnn:ForgeCNN")), threads
    )
    with torch.nn.modules.module.register_module_forward_hook(watch), runner.context():
        runner.bind({"x": IMAGES[:4]})()
    assert layouts == [True, True]


WITHOUT_VNNI = """
import sys, numpy, onnxruntime, torch
from harness.runtimes.torch import jit
images = numpy.load("images.npy")
def run(path):
    if path.endswith(".pt"):
        return jit.load(path)(torch.from_numpy(images)).numpy()
    return onnxruntime.InferenceSession(path).run(None, {"x": images})[0]
assert torch.backends.cpu.get_cpu_capability() == "AVX2"
numpy.save("logits.npy", [run(path) for path in sys.argv[1:]])
"""


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64, from Debian's qemu-user")
def test_int8_files_are_as_accurate_without_vnni(digits_copy, exports, reference):
    harness.tune(batch=64, threads=1, seconds=6)
    assert (
        Manifest.read(digits_copy / "manifest.json").hashes == Manifest.read(exports / "manifest.json").hashes
    )
    files = sorted([*digits_copy.glob("model.*int8*"), *digits_copy.glob("model.tuned*")])
    np.save("images.npy", IMAGES[:64])
    subprocess.run(["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", WITHOUT_VNNI, *files], check=True)
    assert len(files) == 4
    for file, emulated in zip(files, np.load("logits.npy"), strict=True):
        here = min(60, sqnr(reference[:64], run_file(file, IMAGES[:64])))
        assert sqnr(reference[:64], emulated) > here - 0.5, file.name


def test_a_changed_weight_swapped_classes_and_a_nan_each_fail(exports):
    def spoil(name, change, source="model.fp32.onnx"):
        model = onnx.load(exports / source)
        for tensor in model.graph.initializer:
            if tensor.dims[:1] == [10]:
                values = change(numpy_helper.to_array(tensor).copy())
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        onnx.save(model, f"{name}.onnx")
        return f"{name}.onnx"

    def put(value):
        return lambda values: np.where(
            np.arange(values.size).reshape(values.shape) == 3, values + value, values
        )

    def swap(values):
        return values[[1, 0, *range(2, 10)]]

    files = [
        spoil("copy", lambda values: values),
        spoil("weight", put(0.01)),
        spoil("swapped", swap),
        spoil("nan", put(np.nan)),
        spoil("swapped-int8", swap, "model.int8-qdq.onnx"),
    ]
    data = {"x": IMAGES[:300], "labels": load_digits().target[:300]}
    results = harness.compare(exports / "model.fp32.onnx", *files, test_data=data, batch="1,8", **QUICK)
    assert [variant.status for variant in results.variants] == ["ok", "ok", *["rejected"] * 4]
    assert results.variant("weight").reason.endswith("the first layer that differs is head.fc2 (Gemm)")
    assert "NaN" in results.variant("nan").reason
    assert "accuracy falls" in results.variant("swapped-int8").reason
    assert len(results.failures) == 4
    assert {choice.variant for choice in results.recommendations} <= {"model.fp32", "copy"}
