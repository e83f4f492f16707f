"""Files run on the oldest onnxruntime that their manifest names, which pip installs here."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Net, normal, run_onnx, small_cnn
from test_capture import Encoder, LoopsOverTime, TreatsSomeLengthsApart, ids, mask
from test_rewrites import attention_block, graph, moved, moves, quantizer, rewritten

import harness
from harness.graph.compatibility import BY_OPSET, oldest_onnxruntime
from harness.graph.passes import attention
from harness.graph.passes.catalog import ON_INTEGER_GRAPHS
from harness.graph.quantization.quantizer import Recipe
from harness.graph.saving import save

pytestmark = pytest.mark.parity
OLD_PYTHONS = ("3.12", "3.11")  # for which all these versions have wheels
RUN = """
import sys, numpy, onnxruntime
assert onnxruntime.__version__.startswith(sys.argv[1] + ".")
numpy.save("found.npy", onnxruntime.InferenceSession(sys.argv[2]).run(None, dict(numpy.load("feed.npz")))[0])
"""
FIRST_RELEASES = {"1.24": "1.24.1"}


def old_python():
    for version, folder in itertools.product(OLD_PYTHONS, os.get_exec_path()):
        python = shutil.which(f"python{version}", path=folder)
        if python and not subprocess.run([python, "-c", ""], capture_output=True, check=False).returncode:
            return version, python
    pytest.skip(f"needs Python {' or '.join(OLD_PYTHONS)} too")


@pytest.fixture(scope="module")
def assert_runs(tmp_path_factory):
    python_version, python = old_python()

    @functools.cache
    def installed(version):
        folder = tmp_path_factory.mktemp("onnxruntime")
        packages = [f"onnxruntime=={FIRST_RELEASES.get(version, version)}", "numpy<2"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, "--python-version", python_version, *packages], check=True)
        return folder

    def check(path, version, **feed):
        np.savez("feed.npz", **feed)
        environment = os.environ | {"PYTHONPATH": str(installed(version))}
        subprocess.run([python, "-c", RUN, version, path], env=environment, check=True)
        expected = run_onnx(path, feed)[0]
        assert np.linalg.norm(np.load("found.npy") - expected) < 0.02 * np.linalg.norm(expected), path

    return check


def onnx_files(manifest):
    variants = [variant for variant in manifest.variants if variant.file]
    assert {variant.status for variant in variants} == {"ok"}
    return [(manifest.folder / variant.file, variant.oldest_onnxruntime) for variant in variants]


ALL_RECIPES = {
    "variants": "ort-fp32,ort-int8-static,ort-int8-qdq,ort-int8-dynamic",
    "output_kind": "embeddings",
}


class HasEveryKindOfPart(Encoder):
    def __init__(self):
        super().__init__()
        self.branches, self.loop = TreatsSomeLengthsApart(), LoopsOverTime()

    def forward(self, ids, mask):
        return super().forward(ids, mask).mean(1) + self.branches(ids).mean(1) + self.loop(ids[:, :3])


def test_the_default_files_of_a_module_load_in_1_18(assert_runs):
    data = {"ids": ids(99, 9), "mask": mask(99, 9, "right")}
    manifest = harness.export(HasEveryKindOfPart(), data=data, **ALL_RECIPES)
    assert manifest.oldest_onnxruntime == "1.18"
    for path, version in onnx_files(manifest):
        for length in (5, 212):
            assert_runs(path, version, ids=ids(3, length), mask=mask(3, length, "left"))


@pytest.mark.slow
@pytest.mark.parametrize("opset", BY_OPSET)
def test_each_newer_opset_loads_where_the_manifest_says(opset, assert_runs):
    rows = normal(99, 1, 8, 8)
    manifest = harness.export(small_cnn().save("net.onnx"), data=rows, opset=opset, **ALL_RECIPES)
    for path, version in onnx_files(manifest):
        assert_runs(path, version, x=rows)


@pytest.mark.parametrize(
    ("operator", "settings"), [("MaxPool", {}), ("AveragePool", {"count_include_pad": 1})]
)
def test_a_pool_over_the_edge_names_a_version_that_computes_it_rightly(operator, settings, assert_runs):
    net = Net(16, 5, 6).add(
        operator, kernel_shape=[3, 3], strides=[3, 2], pads=[1] * 4, ceil_mode=1, **settings
    )
    path = net.save("net.onnx")
    assert_runs(path, oldest_onnxruntime(path), x=normal(2, 16, 5, 6))


def test_rewritten_files_load_where_their_operators_say(assert_runs):
    def check(model, rows):
        save(model, path := Path("net.onnx"))
        assert_runs(path, oldest_onnxruntime(path), x=rows)

    net = Net(3, 96, 96).add("Mul", np.float32(2)).conv(3, 12).relu().conv(12, 12, group=12).relu()
    net.conv(12, 32, 1).relu().conv(32, 8, 1).pool(6).add("Flatten").linear(2048, 1024).relu().linear(
        1024, 16
    ).relu().linear(16, 4)
    integer = quantizer(net, rows := normal(2, 3, 96, 96)).build(Recipe())
    for rewrite in ON_INTEGER_GRAPHS:
        check(moved(integer, moves(integer, rewrite.name)[0]), rows)
    for masked in (False, True):
        check(rewritten(attention, graph(attention_block(2, masked, "right"))), normal(3, 5, 8))
