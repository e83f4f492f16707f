"""The runtimes that are compared on request."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import QUICK, mlp, normal, small_cnn
from torch import nn

import harness
from harness.measure import machine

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
    results = harness.compare(mlp().save("net.onnx"), variants="onnx-reference", batch=1, **QUICK)
    assert results.variant("onnx-reference").parity.passed
    assert results.timing("onnx-reference", 1, 1).calls > 0
