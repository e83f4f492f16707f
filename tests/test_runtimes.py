"""The runtimes that are compared on request."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, mlp, normal, run_onnx, small_cnn
from torch import nn

import harness
from harness.core import machine
from harness.records.manifest import Manifest
from harness.reporting.loading import Shipped, loading_blocks

ARCHITECTURE = Path(__file__).parents[1] / "docs" / "architecture.md"


@pytest.mark.parity
def test_openvino_gets_the_same_checks_and_computes_fp32_in_fp32():
    pytest.importorskip("nncf")
    names = ["openvino-fp32", "openvino-bf16", "openvino-int8", "openvino-tuned"]
    path, options = small_cnn().save("net.onnx"), {"data": normal(99, 1, 8, 8), "batch": 8, "threads": 1}
    harness.tune(path, runtime="openvino", seconds=8, **options)
    results = harness.compare(path, variants=names, seconds=0.1, **options)
    fp32, bf16, int8, tuned = map(results.variant, names)
    assert (fp32.status, int8.status, tuned.status) == ("ok", "ok", "ok")
    assert fp32.parity.sqnr_db > 100 > int8.parity.sqnr_db
    assert fp32.compile_ms > 0
    if machine.processor()[1] & {"avx512_bf16", "amx_bf16"}:
        assert 25 < bf16.parity.sqnr_db < 80
    else:
        assert (bf16.status, "BF16" in bf16.reason) == ("skipped", True)


def tiny():
    return nn.Sequential(nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 4))


def test_a_missing_compiler_or_extra_gives_a_skipped_row(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setitem(sys.modules, "openvino", None)
    manifest = harness.export(tiny(), data=normal(20, 4, 4, 4), variants="torch-compile,torch-int8-pt2e")
    assert [(v.status, v.reason.startswith("needs")) for v in manifest.variants[1:]] == [
        ("skipped", True)
    ] * 2
    manifest = harness.export(mlp().save("net.onnx"), variants="openvino-fp32")
    assert (manifest.variants[-1].reason, manifest.failures) == (
        'needs openvino: pip install ".[openvino]"',
        [],
    )


@pytest.mark.slow
def test_compiled_variants_pass_parity_with_compile_time_apart():
    names = ["torch-compile", "torch-int8-pt2e"]
    results = harness.compare(tiny(), data=normal(99, 4, 4, 4), variants=names, batch=8, **QUICK)
    for variant in map(results.variant, names):
        assert variant.status == "ok", variant.reason
        assert variant.compile_ms > results.timing(variant.name, 8, 1).median_us / 1e3


def test_the_plug_in_from_the_docs_installs_and_runs(tmp_path, monkeypatch):
    (tmp_path / "plug-in").mkdir()
    for name, code in re.findall(
        r"```\w+\n# (\S+\.(?:py|toml))\n(.*?)```", ARCHITECTURE.read_text(), re.DOTALL
    ):
        (tmp_path / "plug-in" / name).write_text(code)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site",
        "./plug-in",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    path, names = mlp().save("net.onnx"), ["onnx-reference", "numpy-half"]
    results = harness.compare(path, data=normal(99, 16), variants=names, batch=1, **QUICK)
    assert all(results.variant(name).parity.passed and results.timing(name, 1, 1).calls for name in names)
    half = results.variant("numpy-half")
    assert (half.file, half.precision, half.precision_name) == ("model.half.npz", "lower", "fp16")
    assert half.recipe == {"weights": "float16"}
    assert 40 < half.parity.sqnr_db < 90
    made = Path("exports/net/model.half.npz").stat().st_mtime_ns
    harness.export(path, data=normal(99, 16), variants=names)
    assert Path("exports/net/model.half.npz").stat().st_mtime_ns == made
    blocks = loading_blocks([Shipped("numpy-half", half.file, 1, 1)], "exports/net", results.signature)
    exec(list(blocks)[-1].text, names := {})
    np.testing.assert_allclose(names["outputs"][0], run_onnx(path, names["inputs"])[0], atol=0.02)


@pytest.fixture
def odd_plug_ins(tmp_path, monkeypatch):
    (info := tmp_path / "site/odd-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: odd\nVersion: 1")
    points = "wrong-at-five = odd_runtimes:WRONG_AT_FIVE\nno-file = odd_runtimes:NO_FILE"
    (info / "entry_points.txt").write_text(f"[harness.runtimes]\n{points}")
    monkeypatch.syspath_prepend(info.parent)


@pytest.mark.parity
def test_a_file_that_is_wrong_only_at_a_timed_batch_size_is_rejected_and_renamed(odd_plug_ins):
    path, options = mlp().save("net.onnx"), {"data": normal(99, 16), "variants": "wrong-at-five"}
    assert not harness.export(path, **options).failures
    results = harness.compare(path, batch="1,5", **options, **QUICK)
    stored = Manifest.read(Path("exports/net/manifest.json")).variant("wrong-at-five")
    for variant in (results.variant("wrong-at-five"), stored):
        assert (variant.status, variant.file) == ("rejected", "five.onnx.rejected")
        assert variant.reason.startswith("at batch 5, ")
    assert [file.name for file in Path("exports/net").glob("*five*")] == ["five.onnx.rejected"]
    assert {choice.variant for choice in results.recommendations} == {"ort-fp32"}
    assert results.failures


def test_a_builder_that_breaks_its_contract_is_told_how(odd_plug_ins):
    manifest = harness.export(mlp().save("net.onnx"), variants="no-file")
    assert "has to write model.none.onnx, and return a Built or None" in manifest.variant("no-file").reason
