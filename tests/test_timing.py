"""Timing with real workers. No test here asserts a speed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import psutil
import pytest
from support import QUICK, Net, cli, is_running, mlp, normal, snapshot, workers

import harness
from harness import telemetry
from harness.comparison.ready import open_ready_files
from harness.errors import VariantError
from harness.measure import machine
from harness.measure.lanes import Cell, Contender, load_together, open_lanes
from harness.measure.session import measure
from harness.options import Options
from harness.records.variants import VariantResult
from harness.runtimes import Target
from harness.runtimes.registry import ORT_LOADER
from harness.worker import launch
from harness.worker.process import Worker


def time_with(loaders, on_loaded=None, **options):
    path = mlp().save("net.onnx").resolve()
    contenders = [
        Contender(VariantResult(name=n, status="ok"), loader, Target(path)) for n, loader in loaders.items()
    ]
    measured = measure(
        contenders, {1: {"x": normal(1, 16)}}, [Cell(1, 1)], 0.2, Options(**options), on_loaded
    )
    return measured, {contender.key: contender.result for contender in contenders}


def test_a_worker_that_crashes_hangs_or_is_killed_fails_alone():
    loaders = {name: f"odd_runtimes:{name}" for name in ("crashing", "hanging", "killed")}
    measured, results = time_with({"good": ORT_LOADER} | loaders, timeout=2)
    assert [result.status for result in results.values()] == ["ok", "failed", "failed", "failed"]
    assert "SIGABRT" in results["crashing"].reason
    assert "hung" in results["hanging"].reason
    assert "out of memory" in results["killed"].reason
    assert all("good" in each for each in measured.rounds[Cell(1, 1)][-1])
    assert not workers()


def test_idle_workers_are_stopped_share_a_core_and_hold_only_their_own_runtime(monkeypatch):
    seen = []
    for name in ("MALLOC_TRIM_THRESHOLD_", "OMP_WAIT_POLICY", "MODEL_HOME"):
        monkeypatch.setenv(name, "65536")

    def look(lanes, _):
        assert [worker.status() for worker in workers()] == [psutil.STATUS_STOPPED] * 2
        seen.extend(lane.call("odd_runtimes:surroundings") for lane in lanes)

    time_with({"a": ORT_LOADER, "b": ORT_LOADER}, look)
    (modules, environment, cores), (_, _, other_cores) = seen
    assert "onnxruntime" in modules
    assert not modules & {"torch", "onnx", "pandas", "pydantic"}
    assert telemetry.SWITCHES.items() <= environment.items()
    assert [name for name, value in environment.items() if value == "65536"] == ["MODEL_HOME"]
    assert cores == other_cores
    assert len(cores) == 1


def test_the_run_goes_on_without_linux_facilities_and_says_so():
    measured, results = time_with({"a": "odd_runtimes:without_linux"})
    assert results["a"].status == "ok"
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
    with open_ready_files(files, Options()) as (_, contenders):
        assert [each.target.path for each in contenders] == [Path(file).resolve() for file in files]
        assert [each.result.status for each in contenders] == ["ok", "ok", "failed"]


@pytest.mark.skipif(machine.usable_cores() < 2, reason="needs two cores")
def test_a_thread_that_never_gets_its_turn_is_seen():
    code = """
import hashlib, os, threading, time
from harness.measure import facilities

def work():
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)

mine, other = sorted(os.sched_getaffinity(0))[:2]
facilities.pin([mine, other])
threading.Thread(target=work, daemon=True).start()
time.sleep(0.1)
os.sched_setaffinity(threading.enumerate()[-1].native_id, [other])
shares = []
for _ in range(21):
    lost_share, end = facilities.watch_cpu(), time.perf_counter() + 0.002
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
    contender = Contender(
        VariantResult(name="a", status="ok"), "harness.runtimes.torch_int8:load", Target(path)
    )
    with open_lanes([contender], 60) as (lane,):
        (worker,) = workers()
        before = worker.num_threads()
        load_together([lane], 1)
        assert lane.call("warm_up", 128, {"x": normal(128, 1, 8, 8)})
        assert worker.num_threads() == before


def test_forked_workers_are_children_that_stop_and_end_alone():
    children = launch.start_copies(3, [ORT_LOADER], {"OPENBLAS_NUM_THREADS": "1"}, 60)
    with (
        Worker(30, children[0]) as first,
        Worker(30, children[1]) as second,
        Worker(30, children[2]) as third,
    ):
        assert {worker.call("os:getppid") for worker in (first, second, third)} == {os.getpid()}
        assert first.call("builtins:id", None) == second.call("builtins:id", None)  # of one original
        third.suspend()
        assert children[2].process.status() == psutil.STATUS_STOPPED
        with pytest.raises(VariantError, match="crashed with SIGABRT"):
            first.call("os:abort")
        assert second.call("builtins:len", "abc") == 3
    assert not any(child.process.is_running() for child in children)


def test_workers_start_afresh_where_the_shared_import_fails():
    for child in launch.start_copies(2, ["no_such_runtime"], {}, 60):
        with Worker(30, child) as worker, pytest.raises(VariantError, match="no_such_runtime"):
            worker.call("no_such_runtime:load")


def test_a_shared_import_that_hangs_is_held_to_the_timeout(tmp_path, monkeypatch):
    (tmp_path / "stuck_runtime.py").write_text("import time\ntime.sleep(3600)\n")
    monkeypatch.syspath_prepend(tmp_path)
    for child in launch.start_copies(2, ["stuck_runtime"], {}, 0.5):
        with Worker(0.5, child) as worker, pytest.raises(VariantError, match="hung"):
            worker.call("stuck_runtime:load")
    assert not [child for child in psutil.Process().children() if "stuck_runtime" in child.cmdline()]
