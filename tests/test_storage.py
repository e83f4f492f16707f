"""Earlier output stays whole, and nothing stale is reused."""

import logging
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from support import QUICK, cli, mlp, normal, snapshot

import harness
from harness.core.output_folder import OutputFolder
from harness.core.scratch import scratch_folder


def publish(text, **settings):
    with OutputFolder(Path("out")).locked() as folder, folder.staging() as staging:
        for name in "ab":
            (staging / name).write_text(text)
        folder.publish(**settings)


def test_publishing_keeps_a_users_own_files():
    publish("old")
    Path("out/notes").mkdir()
    Path("out/notes/mine").write_text("kept")
    Path("out/stale").write_text("gone")
    publish("new", remove=["stale"])
    assert snapshot("out") == {"a": b"new", "b": b"new"}
    assert Path("out/notes/mine").read_text() == "kept"


KILLED_AT_A_STEP = """
import os, sys
from pathlib import Path
from harness.core.output_folder import OutputFolder

def count(event, _, left=[int(sys.argv[1])]):
    if event in ("os.rename", "os.remove"):
        left[0] -= 1
        if left[0] < 0:
            os._exit(9)

with OutputFolder(Path("out")).locked() as folder, folder.staging() as staging:
    for name in "ab":
        (staging / name).write_text("new")
    sys.addaudithook(count)
    folder.publish(remove=["stale"], move={"a": "aside/a"})
"""


@pytest.mark.parametrize("step", range(6))
def test_after_a_kill_at_any_step_the_next_run_finds_all_of_a_change_or_none(step):
    publish("old")
    Path("out/stale").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED_AT_A_STEP, str(step)]).returncode == 9
    with OutputFolder(Path("out")).locked():
        found = {str(path): path.read_text() for path in Path("out").rglob("*") if path.is_file()}
    old = dict.fromkeys(["out/a", "out/b", "out/stale"], "old")
    assert found == ({"out/a": "new", "out/b": "new", "out/aside/a": "old"} if step else old)


@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_a_folder_keeps_its_mode_and_group(mode):
    Path("out").mkdir()
    Path("out").chmod(mode)
    before = Path("out").stat()
    publish("new")
    after = Path("out").stat()
    assert (after.st_mode, after.st_gid, after.st_ino) == (before.st_mode, before.st_gid, before.st_ino)


def test_an_output_folder_may_be_a_mount_point():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("this system lets no user mount a file system")
    mlp().save("net.onnx")
    script = """
        for folder in exports/net reports/net; do mkdir -p $folder; mount -t tmpfs none $folder; done
        for run in 1 2; do "$0" -m harness compare net.onnx --variants ort-fp32 --seconds 0.1 --batch 1; done
        test -s exports/net/model.fp32.onnx -a -s reports/net/report.md
    """
    subprocess.run(["unshare", "-Urm", "sh", "-ec", script, sys.executable], check=True)


@pytest.mark.parametrize(
    "file",
    [
        "exports/net/model.fp32.onnx",
        "exports/net/model.tuned-b1-t1.onnx",
        "exports/net/manifest.json",
        "reports/net/report.md",
        "reports/net/results.json",
        "reports/net/timings.csv",
        "reports/net/speedup.png",
    ],
)
def test_a_users_file_with_one_of_our_names_is_refused_before_any_work(file, caplog):
    caplog.set_level(logging.INFO, "harness")
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text('{"model": "mine"}')
    with pytest.raises(harness.InputError, match=f"{Path(file).name}, which the harness did not write"):
        harness.compare(mlp().save("net.onnx"), **QUICK)
    assert snapshot(Path(file).parent) == {Path(file).name: b'{"model": "mine"}'}
    assert "Making" not in caplog.text


def test_an_input_in_the_export_folder_is_never_replaced():
    harness.export(mlp().save("net.onnx"), variants="ort-fp32")
    before = snapshot("exports/net")
    Path("link.onnx").symlink_to("exports/net/model.fp32.onnx")
    for given in ("exports/net/model.fp32.onnx", "link.onnx"):
        with pytest.raises(harness.InputError, match="is an input, and this run would replace it"):
            harness.export(given, name="net")
    assert snapshot("exports/net") == before


def test_runs_into_one_folder_take_turns():
    threads = [threading.Thread(target=publish, args=(str(number),)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(snapshot("out")) == 2
    assert len(set(snapshot("out").values())) == 1


def test_the_scratch_folder_of_a_killed_run_is_removed_and_that_of_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path("harness-mine").mkdir()
    code = "import os, harness.core.scratch as s\n"
    code += "with s.scratch_folder() as f: print(f, flush=True); os._exit(0)"
    with scratch_folder() as live:
        abandoned = Path(subprocess.check_output([sys.executable, "-c", code], text=True).strip())
        assert abandoned.exists()
        with scratch_folder():
            assert (live.exists(), abandoned.exists()) == (True, False)
    assert [path.name for path in tmp_path.iterdir()] == ["harness-mine"]


def test_files_are_reused_only_while_all_that_they_depend_on_is_the_same():
    def export(**options):
        harness.export("net.onnx", variants="ort-int8-qdq", **options)
        return [Path("exports/net", name).read_bytes() for name in ("model.fp32.onnx", "model.int8-qdq.onnx")]

    mlp().save("net.onnx")
    np.save("rows.npy", normal(900, 16))
    fp32, int8 = export(data="rows.npy")
    made = Path("exports/net/manifest.json").stat().st_mtime_ns
    assert export() == [fp32, int8]
    assert Path("exports/net/manifest.json").stat().st_mtime_ns == made
    Path("exports/net/model.int8-qdq.onnx").write_bytes(b"damaged")
    assert export() == [fp32, int8]
    assert [file.read_bytes() for file in Path("exports/net").glob("set-aside/*/*")] == [b"damaged"]
    np.save("rows.npy", normal(900, 16, scale=3))
    assert [new == old for new, old in zip(export(), (fp32, int8), strict=True)] == [True, False]
    mlp().add("Neg").save("net.onnx")
    assert export()[0] != fp32


def test_a_write_that_fails_leaves_the_earlier_export():
    harness.export(mlp().save("net.onnx"))
    before = snapshot("exports/net")
    mlp().add("Neg").save("net.onnx")
    done = cli(
        "export", "net.onnx", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    )
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert snapshot("exports/net") == before


def test_training_repeats_and_other_data_trains_beside_the_old_checkpoint():
    first = harness.train(epochs=2)
    assert (
        harness.train(epochs=2, exports="elsewhere").checkpoint.read_bytes() == first.checkpoint.read_bytes()
    )
    assert first.chosen_epoch == 1 + np.argmin([epoch.validation_loss for epoch in first.curve])
    assert np.trace(first.confusion) / first.data.test == pytest.approx(first.accuracy)
    assert {"learning-curve.png", "confusion-matrix.png", "training.json"} <= snapshot(
        "reports/forgecnn"
    ).keys()
    np.savetxt("rows.csv", np.random.default_rng(0).integers(0, 10, (50, 65)), "%d", ",")
    second = harness.train(data="rows.csv", epochs=1)
    assert second.checkpoint != first.checkpoint
    assert first.checkpoint.exists()
    row = harness.predict("forgecnn", ",".join(["3"] * 64)).predictions
    assert row == harness.predict("forgecnn", ",".join(["3"] * 64), weights=second.checkpoint).predictions


def test_a_model_trained_on_arrays_predicts_without_them_but_cannot_export():
    rows = np.random.default_rng(0).integers(0, 10, (50, 65))
    checkpoint = harness.train(data=(rows[:, :64], rows[:, 64]), epochs=1).checkpoint
    stored = harness.predict("forgecnn", rows[:3, :64]).predictions
    assert stored == harness.predict("forgecnn", rows[:3, :64], weights=checkpoint).predictions
    with pytest.raises(harness.InputError, match="was made with data given in Python"):
        harness.export()
