"""Sweeps here, and on a real Dask scheduler with two workers on loopback."""

import json
import logging
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import mlp, normal, workers

import harness
from harness import InputError

SHARED = 'seconds = 0.1\nbatch = [1]\nthreads = [1]\nvariants = ["ort-fp32"]\n'


def write_plan(*entries, top=SHARED):
    Path("plan").mkdir(exist_ok=True)
    for name in "ab":
        mlp().save(f"plan/{name}.onnx", save_as_external_data=True, location=f"{name}.weights")
    np.save("plan/rows.npy", normal(40, 16))
    Path("plan/nightly.toml").write_text(top + "".join(f"\n[[models]]\n{entry}\n" for entry in entries))
    return "plan/nightly.toml"


@pytest.mark.parametrize(
    ("top", "entry", "message"),
    [
        ("bach = [1]", 'model = "a.onnx"', "unknown key 'bach'; did you mean batch"),
        ("", 'model = "b.onnx"\nbatch = [0]', r"entry 2: batch \[0\]"),
        ("", 'model = "b.onnx"\ndata = "gone.npy"', "entry 2: data: .*gone.npy does not exist"),
        ("", 'model = "b.onnx"\nvariants = ["ort-fp23"]', "entry 2: variants: unknown variant"),
        ("", 'model = "c.onnx"', "entry 2: model: .*c.onnx does not exist"),
        ("", 'data = "rows.npy"', "entry 2: model"),
        ("", 'model = "a.onnx"', "entry 2: name: 'a' is taken"),
        ('prices = {EPYC = "low"}', 'model = "b.onnx"', "prices EPYC"),
        ("batch = ", 'model = "b.onnx"', "not valid TOML"),
    ],
)
def test_a_mistake_in_a_plan_is_refused_with_its_key_before_any_work(top, entry, message):
    with pytest.raises(InputError, match=message):
        harness.sweep(write_plan('model = "a.onnx"', entry, top=top))
    assert not Path("exports").exists()


def compared(caplog):
    names = [message.split()[1] for message in caplog.messages if message.startswith("Comparing")]
    caplog.clear()
    return names


def test_a_failing_model_does_not_stop_the_rest_and_a_second_sweep_does_what_is_left(caplog):
    caplog.set_level(logging.INFO, "harness")
    plan = write_plan(
        'model = "a.onnx"\ndata = "wrong.npy"', 'model = "b.onnx"', top=SHARED + 'prices = {"" = 3.6}\n'
    )
    np.save("plan/wrong.npy", normal(40, 5))
    joint = harness.sweep(plan)
    assert [best.model for best in joint.best] == ["b.onnx"]
    assert joint.best[0].cost_per_million == pytest.approx(joint.best[0].median_us / 1000)
    assert "samples have shape (5,)" in joint.failures[0]
    assert compared(caplog) == ["a.onnx", "b.onnx"]
    np.save("plan/wrong.npy", normal(40, 16))
    joint = harness.sweep(plan)
    assert (compared(caplog), len(joint.best), joint.failures) == (["a.onnx"], 2, [])


@pytest.fixture
def cluster(tmp_path):
    pytest.importorskip("distributed")
    started, address_file = [], tmp_path / "scheduler.json"

    def start(name, *arguments):
        (tmp_path / name).mkdir()
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        started.append(
            subprocess.Popen(
                [*command, "--scheduler-file", address_file], cwd=tmp_path / name, stderr=subprocess.DEVNULL
            )
        )

    start("scheduler", "scheduler", "--port", "0")
    for name in ("first", "second"):
        start(name, "worker", "--no-nanny", "--nthreads", "2")
    try:
        deadline = time.monotonic() + 60
        while (
            not (address_file.exists() and address_file.read_text().endswith("}"))
            and time.monotonic() < deadline
        ):
            time.sleep(0.1)
        address = json.loads(address_file.read_text())["address"]
        with sys.modules["distributed"].Client(address) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_killed_workers_job_runs_again_and_a_host_does_one_job_at_a_time(cluster, caplog):
    caplog.set_level(logging.INFO, "harness")
    address, dask_workers = cluster
    plan = write_plan('model = "a.onnx"\ndata = "rows.npy"', 'model = "b.onnx"')
    finished, seen, killed = threading.Event(), [], []

    def watch():
        while not finished.wait(0.05):
            busy = [each for each in dask_workers if each not in killed and workers(each.pid)]
            seen.append(len(busy))
            if busy and not killed:
                killed.append(busy[0])
                busy[0].kill()

    threading.Thread(target=watch, daemon=True).start()
    try:
        joint = harness.sweep(plan, scheduler=address)
    finally:
        finished.set()
    assert (joint.failures, [best.model for best in joint.best]) == ([], ["a.onnx", "b.onnx"])
    assert (len(killed), max(seen), compared(caplog)) == (1, 1, ["a.onnx", "a.onnx", "b.onnx"])
    assert Path(joint.runs[0].export_folder, "model.fp32.onnx.data").exists()
    assert joint.runs[0].data.source == str(Path("plan/rows.npy").resolve())
    np.save("plan/rows.npy", normal(41, 16))
    assert len(harness.sweep(plan, scheduler=address).best) == 2
    assert compared(caplog) == ["a.onnx"]


def test_an_archive_carries_all_that_a_model_needs(tmp_path):
    from harness.commands.sweeps.archive import Archive
    from harness.commands.sweeps.plan import read_plan

    plan = write_plan('model = "net.py:build"\ndata = "images"\nfiles = ["settings.json"]')
    for file in ("net.py", "parts/block.py", "images/cat/1.png", "settings.json", "unrelated.txt"):
        Path("plan", file).parent.mkdir(parents=True, exist_ok=True)
        Path("plan", file).write_text("content")
    entry = Archive.of(read_plan(Path(plan)).entries[0]).open(tmp_path / "far")
    home = Path(entry.options["data"]).parent
    assert entry.model == f"{home}/net.py:build"
    assert home.is_relative_to(tmp_path / "far")
    assert sorted(file.name for file in home.rglob("*.*")) == ["1.png", "block.py", "net.py", "settings.json"]
