"""A stored file is used again only on evidence, and a tuned one is never thrown away."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import QUICK, normal, run_onnx, snapshot

import harness
from harness import InputError

ROWS = np.abs(normal(200, 8, scale=200))
FP32_ONLY = {"data": "rows.npy", "variants": "ort-fp32"}
NET_PY = """
import json, pathlib, torch

def setting():
    return json.loads(pathlib.Path("config.json").read_text())["clip"]

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.head = torch.nn.Linear(8, 3)
        {keep}

    def forward(self, x):
        return self.head(x.clamp(max=self.clip) / 100)
"""
AS_ATTRIBUTE = "self.clip = setting()"
AS_BUFFER = "self.register_buffer('clip', torch.tensor(float(setting())), persistent=False)"


def write_project(keep=AS_ATTRIBUTE):
    Path("net.py").write_text(NET_PY.format(keep=keep))
    np.save("rows.npy", ROWS)
    set_clip(100)


def set_clip(value):
    Path("config.json").write_text(json.dumps({"clip": value}))


def live_outputs():
    exec(Path("net.py").read_text(), names := {})
    return names["Net"]()(torch.from_numpy(ROWS)).detach().numpy()


@pytest.fixture(scope="module")
def tuned_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_project()
        harness.tune("net.py:Net", data="rows.npy", name="net", batch=8, threads=1, seconds=2)
    return folder


@pytest.fixture
def tuned(tuned_once):
    """The tuned file of a project that has since been moved."""
    shutil.copytree(tuned_once, Path.cwd(), dirs_exist_ok=True)
    return Path("exports/net/model.tuned-b8-t1.onnx")


@pytest.mark.parametrize("keep", [AS_ATTRIBUTE, AS_BUFFER])
def test_a_change_that_only_real_samples_show_is_exported_again(keep):
    write_project(keep)
    harness.compare("net.py:Net", name="net", batch=1, **FP32_ONLY, **QUICK)
    set_clip(400)
    assert harness.export("net.py:Net", name="net", **FP32_ONLY).failures == []
    np.testing.assert_allclose(run_onnx("exports/net/model.fp32.onnx", ROWS)[0], live_outputs(), atol=1e-5)


def test_a_tuned_file_outlasts_a_move_a_comment_and_another_version(tuned, caplog):
    caplog.set_level(logging.INFO, "harness")
    content = tuned.read_bytes()
    Path("net.py").write_text("# A comment.\n" + Path("net.py").read_text())
    stored = json.loads(Path("exports/net/manifest.json").read_text())
    stored["hashes"] = dict.fromkeys(stored["hashes"], "as other libraries give")
    Path("exports/net/manifest.json").write_text(json.dumps(stored))
    manifest = harness.export("net.py:Net", name="net", **FP32_ONLY)
    assert [v.status for v in manifest.variants if v.file == tuned.name] == ["ok"]
    assert "Checking parity" in caplog.text
    assert tuned.read_bytes() == content


def test_a_tuned_file_that_is_no_longer_the_models_is_set_aside_and_named(tuned, caplog):
    caplog.set_level(logging.INFO, "harness")
    content = tuned.read_bytes()
    set_clip(400)
    (aside,) = harness.export("net.py:Net", name="net", **FP32_ONLY).set_aside
    assert not tuned.exists()
    assert Path("exports/net", aside.file).read_bytes() == content
    assert f"{aside.file}: the model no longer computes what model.fp32.onnx does" in caplog.text


def test_a_forgotten_weights_option_does_not_replace_a_trained_export():
    write_project()
    torch.save({"head.weight": torch.ones(3, 8), "head.bias": torch.ones(3)}, "best.pt")
    folder = harness.export("net.py:Net", weights="best.pt", **FP32_ONLY).folder
    before = snapshot(folder)
    with pytest.raises(InputError, match=r"exported with --weights \S*best.pt.*another --name"):
        harness.export("net.py:Net", **FP32_ONLY)
    assert snapshot(folder) == before


@pytest.mark.slow
def test_a_sweep_runs_again_when_a_package_changes_or_its_files_are_gone(caplog):
    def comparisons():
        caplog.clear()
        assert harness.sweep("plan.toml").failures == []
        return caplog.text.count("Comparing")

    caplog.set_level(logging.INFO, "harness")
    Path("shop").mkdir()
    Path("shop/parts.py").write_text("from torch.nn import ReLU as Gate")
    Path("shop/net.py").write_text("from shop.parts import Gate\ndef build():\n    return Gate()")
    settings = 'seconds = 0.1\nbatch = [1]\nthreads = [1]\nvariants = ["torchscript"]\ninput_shape = [4]'
    Path("plan.toml").write_text(f'{settings}\n[[models]]\nmodel = "shop.net:build"')
    assert [comparisons(), comparisons()] == [1, 0]
    Path("shop/parts.py").write_text("from torch.nn import Tanh as Gate")
    assert comparisons() == 1
    shutil.rmtree("exports")
    assert comparisons() == 1
