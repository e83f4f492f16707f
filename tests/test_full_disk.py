"""Commands on a real, small file system that fills up as they write."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Net, normal, snapshot

from harness.optimize.exporting import files
from harness.records.manifest import Manifest

pytestmark = pytest.mark.slow
TIMING = ["--seconds", "2", "--batch", "8", "--threads", "1"]


@pytest.fixture
def small_disk():
    """A function that runs the harness beside a 32 MB disk, and that disk as this process sees it."""
    Path("disk").mkdir()
    mount = ["unshare", "-Urm", "sh", "-c", "mount -t tmpfs -o size=32m none disk && echo ready && cat"]
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    with subprocess.Popen(mount, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system lets no user mount a file system")

        def run(*arguments, **environment):
            inside = ["nsenter", "-t", str(holder.pid), "-U", "-m", "-w", "--preserve-credentials"]
            command = [*inside, sys.executable, "-m", "harness", *arguments]
            return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)

        yield run, Path(f"/proc/{holder.pid}/cwd/disk")


def save_model(version):
    Net(256).linear(256, 256).relu().linear(256, 16).add("Mul", np.float32(version)).save("net.onnx")


@pytest.mark.parametrize("command", ["export", "tune", pytest.param("compare", marks=pytest.mark.further)])
@pytest.mark.parametrize("full", ["output", "temporary"])
def test_a_full_disk_stops_the_run_cleanly_and_the_next_one_works(small_disk, command, full):
    run, disk = small_disk
    root, seen = ("disk", disk) if full == "output" else ("out", Path("out"))
    environment = {"TMPDIR": str(Path("disk").absolute())} if full == "temporary" else {}
    options = ["net.onnx", "--data", "rows.npy", "--exports", f"{root}/e", "--reports", f"{root}/r"]
    np.save("rows.npy", normal(2000, 256))
    save_model(1)
    assert run("compare", *options, *TIMING).returncode == 0
    options += TIMING * (command != "export")
    refusals = 0
    for version, free in enumerate([2e4, 2e5, 3.3e5, 4.2e5, 5.5e5, 7e5, 1e6, 1.4e6, 3e7], 2):
        save_model(version)
        report = snapshot(seen / "r/net")
        (disk / "filler").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - int(free))))
        done = run(command, *options, **environment)
        (disk / "filler").unlink()
        variants = Manifest.read(seen / "e/net" / "manifest.json").variants
        assert {variant.status for variant in variants} <= {"ok", "skipped"}, (free, done.stderr)
        assert all(files.is_intact(variant, seen / "e/net") for variant in variants)
        if done.returncode == 0:
            assert "could not" not in (seen / "r/net/report.md").read_text()
            continue
        assert (done.returncode, "Traceback" in done.stderr) == (2, False), (free, done.stderr)
        assert "no space left on the disk that holds" in done.stderr, (free, done.stderr)
        assert snapshot(seen / "r/net") == report
        refusals += 1
    assert (done.returncode, refusals > 1) == (0, True)
