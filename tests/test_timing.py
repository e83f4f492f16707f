"""Timing with real workers. No test here asserts a speed."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import time

import odd_runtimes
import onnx
import psutil
import pytest
from support import QUICK, Net, cli, is_running, mlp, normal, snapshot, workers

import harness
from harness.core import machine, telemetry
from harness.core.errors import VariantError
from harness.core.options import Options
from harness.core.workers import launch
from harness.core.workers.process import Worker, WorkerModule
from harness.evaluate.processes import Loadable, load_together, open_processes
from harness.evaluate.timing import calls
from harness.evaluate.timing.session import measure
from harness.records.variants import Cell, VariantFile
from harness.runtimes import Target
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant


def loadable(name, loader, path):
    return Loadable(VariantFile(name=name), dataclasses.replace(ORT_FP32, loader=loader), Target(path))


def time_with(loaders, on_loaded=None, **options):
    path = mlp().save("net.onnx").resolve()
    loadables = [loadable(name, loader, path) for name, loader in loaders.items()]
    return measure(loadables, {1: {"x": normal(1, 16)}}, [Cell(1, 1)], 0.2, Options(**options), on_loaded)


def test_a_worker_that_crashes_hangs_or_is_killed_fails_alone():
    loaders = {name: f"odd_runtimes:{name}" for name in ("crashing", "hanging", "killed")}
    measured = time_with({"good": ORT_FP32.loader} | loaders, timeout=2)
    assert measured.errors.keys() == loaders.keys()
    assert "SIGABRT" in str(measured.errors["crashing"])
    assert "hung" in str(measured.errors["hanging"])
    assert "out of memory" in str(measured.errors["killed"])
    assert all("good" in each for each in measured.rounds[Cell(1, 1)][-1])
    assert not workers()


def test_idle_workers_are_stopped_share_a_core_and_hold_only_their_own_runtime(monkeypatch):
    seen = []
    for name in ("MALLOC_TRIM_THRESHOLD_", "OMP_WAIT_POLICY", "MODEL_HOME"):
        monkeypatch.setenv(name, "65536")

    def look(processes, _):
        assert [worker.status() for worker in workers()] == [psutil.STATUS_STOPPED] * 2
        seen.extend(process.call(odd_runtimes.surroundings) for process in processes)

    time_with({"a": ORT_FP32.loader, "b": ORT_FP32.loader}, look)
    (modules, environment, cores), (_, _, other_cores) = seen
    assert "onnxruntime" in modules
    assert not modules & {"torch", "onnx", "pandas", "pydantic"}
    assert telemetry.SWITCHES.items() <= environment.items()
    assert [name for name, value in environment.items() if value == "65536"] == ["MODEL_HOME"]
    assert cores == other_cores
    assert len(cores) == 1


def test_the_run_goes_on_without_linux_facilities_and_says_so():
    measured = time_with({"a": "odd_runtimes:without_linux"})
    assert not measured.errors
    assert len(measured.notes) == 3


def test_the_gate_fails_a_far_slower_file_and_still_writes_the_report(tmp_path):
    slow = mlp()
    for _ in range(100):
        slow.add("Neg").add("Neg")
    mlp().save("old/net.onnx")
    slow.save("new/net.onnx")
    done = cli(
        "compare",
        "old/net.onnx",
        "new/net.onnx",
        "--max-slowdown",
        20,
        "--batch",
        1,
        "--seconds",
        0.4,
        "--serving",
        "--name",
        "gate",
        "--json",
    )
    results = json.loads(done.stdout)
    assert (done.returncode, results["baseline"]) == (1, "old/net")
    assert "new/net is" in done.stderr
    assert results == json.loads((tmp_path / "reports/gate/results.json").read_text())
    assert {row["cores"] for row in results["serving"]} == {machine.usable_cores()}
    assert 0 < results["variants"][0]["model_memory_bytes"] < results["variants"][0]["peak_memory_bytes"]
    assert len(results["timings"][0]["process_us"]) >= 4


def test_ready_files_run_as_they_are():
    model = mlp().model()
    onnx.save(model, "old.onnx")
    model.graph.input.append(onnx.helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [32, 16]))
    model.ir_version = 11
    onnx.save(model, "listed.onnx")
    model.opset_import[0].version = onnx.defs.onnx_opset_version() + 1
    onnx.save(model, "newer.onnx")
    files = ["old.onnx", "listed.onnx", "newer.onnx"]
    results = harness.compare(files, batch=1, **QUICK)
    assert [each.file for each in results.variants] == files
    assert [each.status for each in results.variants] == ["ok", "ok", "failed"]  # a conversion would have run


@pytest.mark.skipif(machine.usable_cores() < 2, reason="needs two cores")
def test_a_thread_that_never_gets_its_turn_is_seen():
    code = """
import hashlib, os, threading, time
from harness.core import process_facts

def work():
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)

mine, other = sorted(os.sched_getaffinity(0))[:2]
process_facts.pin([mine, other])
threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
os.sched_setaffinity(threading.enumerate()[-1].native_id, [other])
shares = []
for _ in range(21):
    lost_share, end = process_facts.watch_cpu(), time.perf_counter() + 0.002
    while time.perf_counter() < end:
        pass
    shares.append(lost_share())
print(sorted(shares)[10])
"""
    core = sorted(machine.allowed_cores())[1]
    hog = f"import os\nos.sched_setaffinity(0, [{core}])\nprint(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", hog], stdout=subprocess.PIPE) as neighbour:
        try:
            neighbour.stdout.readline()
            assert float(subprocess.check_output([sys.executable, "-c", code])) > 0.5
        finally:
            neighbour.kill()


def test_a_missing_operator_fails_one_file_and_small_memory_groups_the_rest():
    files = [mlp().save(f"{name}.onnx") for name in "abc"]
    unknown = Net(16).add("Frobnicate", domain="nowhere").save("d.onnx")
    results = harness.compare(*files, unknown, batch=1, max_memory=0.01, **QUICK)
    assert "Frobnicate" in results.variant("d").reason
    assert [timing.variant for timing in results.timings] == ["a", "b", "c"]
    assert any("2 groups" in note for note in results.notes)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_process_and_the_earlier_report(tmp_path, sent, status):
    files = [mlp().save(f"{name}.onnx") for name in "ab"]
    (tmp_path / "reports/a-vs-b").mkdir(parents=True)
    (tmp_path / "reports/a-vs-b/report.md").write_text("# earlier: what to ship")
    command = [sys.executable, "-m", "harness", "compare", *files]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if line.startswith("Timing"))
        while len(started := workers(run.pid)) < 2:
            time.sleep(0.05)
        time.sleep(0.5)
        run.send_signal(sent)
        assert run.wait(5) == status
        assert "Traceback" not in run.stderr.read()
    deadline = time.monotonic() + 5
    while any(map(is_running, started)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, started))
    assert snapshot("reports/a-vs-b") == {"report.md": b"# earlier: what to ship"}


def test_a_pytorch_variant_on_one_thread_starts_no_other(digits_run):
    path = digits_run[0] / "exports/forgecnn/model.torch-int8.pt"
    with open_processes([Loadable(VariantFile(name="a"), find_variant("torch-int8"), Target(path))], 60) as (
        process,
    ):
        (worker,) = workers()
        before = worker.num_threads()
        load_together([process], 1)
        assert process.call(calls.warm_up, 128, {"x": normal(128, 1, 8, 8)})
        assert worker.num_threads() == before


def test_forked_workers_are_children_that_stop_and_end_alone():
    children = launch.start_copies(3, [ORT_FP32.loader], {"OPENBLAS_NUM_THREADS": "1"}, 60)
    with (
        Worker(30, children[0]) as first,
        Worker(30, children[1]) as second,
        Worker(30, children[2]) as third,
    ):
        assert {worker.call(os.getppid) for worker in (first, second, third)} == {os.getpid()}
        assert first.call(id, None) == second.call(id, None)  # of one original
        third.suspend()
        assert children[2].process.status() == psutil.STATUS_STOPPED
        with pytest.raises(VariantError, match="crashed with SIGABRT"):
            first.call(os.abort)
        assert second.call(len, "abc") == 3
    assert not any(child.process.is_running() for child in children)


def test_workers_start_afresh_where_the_shared_import_fails():
    for child in launch.start_copies(2, ["no_such_runtime"], {}, 60):
        with Worker(30, child) as worker, pytest.raises(VariantError, match="no_such_runtime"):
            worker.call(WorkerModule("no_such_runtime").load)


def test_a_shared_import_that_hangs_is_held_to_the_timeout(tmp_path, monkeypatch):
    (tmp_path / "stuck_runtime.py").write_text("import time\ntime.sleep(3600)\n")
    monkeypatch.syspath_prepend(tmp_path)
    for child in launch.start_copies(2, ["stuck_runtime"], {}, 0.5):
        with Worker(0.5, child) as worker, pytest.raises(VariantError, match="hung"):
            worker.call(WorkerModule("stuck_runtime").load)
    assert not [child for child in psutil.Process().children() if "stuck_runtime" in child.cmdline()]
