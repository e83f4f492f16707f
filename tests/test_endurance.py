"""Installs outside the checkout, and runs that are killed."""

import json
import random
import subprocess
import sys
import sysconfig
import time
import venv
from pathlib import Path

import numpy as np
import pytest
from support import cli, normal, small_cnn

from harness.optimize.exporting import files
from harness.records.manifest import Manifest
from harness.records.results import Results

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job(tmp_path, source):
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--outdir", "dist", ROOT], check=True, capture_output=True
        )
        (wanted,) = Path("dist").glob("*.whl")
    venv.create("env", with_pip=True)
    subprocess.run(["env/bin/python", "-m", "pip", "install", "--quiet", "--no-deps", wanted], check=True)
    # The libraries are borrowed by a plain path, which does not bring the editable install with it.
    (next(Path("env").glob("lib/*/site-packages")) / "libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    command = ["env/bin/harness", "compare", "--epochs", "12", "--seconds", "1", "--json"]
    results = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert [variant["status"] for variant in results["variants"]] == ["ok"] * 7
    where = [
        "env/bin/python",
        "-c",
        "import harness, harness_models as m; print(harness.__file__, m.__file__)",
    ]
    assert subprocess.check_output(where, text=True).count(str(tmp_path / "env")) == 2


def assert_whole():
    folder = Path("exports/net")
    listed = Manifest.read(folder / "manifest.json").variants
    assert all(files.is_intact(variant, folder) for variant in listed)
    assert {path.name for path in folder.glob("model.*")} <= set(files.owned(listed))
    assert Results.read(Path("reports/net/results.json")).timings


def start(command):
    options = [] if command == "export" else ["--seconds", "2", "--batch", "8", "--threads", "1"]
    return subprocess.Popen(
        [sys.executable, "-m", "harness", command, "net.onnx", *options], stdout=subprocess.DEVNULL
    )


def test_runs_killed_at_random_and_run_at_once_leave_whole_output():
    small_cnn().save("net.onnx")
    np.save("rows.npy", normal(99, 1, 8, 8))
    assert cli("compare", "net.onnx", "--data", "rows.npy", "--seconds", 0.1).returncode == 0
    moments = random.Random(0)
    for round_number, command in enumerate(["export", "tune", "compare"] * 4):
        small_cnn().add("Mul", np.float32(round_number + 1)).save("net.onnx")
        with start(command) as run:
            time.sleep(moments.uniform(0.5, 3 if command == "export" else 7))
            run.kill()
        assert_whole()
    assert [run.wait() for run in [start("compare"), start("tune"), start("export")]] == [0, 0, 0]
    assert_whole()
