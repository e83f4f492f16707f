"""Earlier output stays whole, and nothing stale is reused."""

import resource
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from support import cli, mlp, normal, snapshot

import harness
from harness.output_folder import OutputFolder
from harness.scratch import scratch_folder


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


def test_a_run_killed_between_the_renames_is_undone_by_the_next():
    publish("old")
    Path("out").rename(".out.old")
    Path(".out.new").mkdir()
    with OutputFolder(Path("out")).locked():
        assert snapshot("out") == {"a": b"old", "b": b"old"}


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
    code = "import os, harness.scratch as s\nwith s.scratch_folder() as f: print(f, flush=True); os._exit(0)"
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
