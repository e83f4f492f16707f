"""Whole searches. Which file is fastest depends on the machine, so these assert what always holds."""

import logging
import math
import re
from pathlib import Path

import numpy as np
import odd_runtimes
import onnx
import pytest
from support import QUICK, Net, mlp, normal, run_onnx, small_cnn

import harness
from harness import InputError
from harness.graph.executed import count_kernels
from harness.graph.prepare import prepare
from harness.graph.quantization.quantizer import Quantizer, Recipe
from harness.graph.saving import save
from harness.optimize.search.builder import CandidateBuilder
from harness.optimize.search.confirmation import Confirmation
from harness.optimize.search.evaluator import RewriteFault
from harness.records.variants import Kernels

ONE_CELL = {"threads": 1, "seconds": 30, "runtime": "onnxruntime"}


def passing(tuned):
    return [
        trial.name
        for trial in tuned.trials
        if trial.parity and trial.parity.passed and trial.parity.sqnr_db < 90
    ]


def test_a_tuned_file_keeps_every_promise_and_shows_in_compare():
    path, rows = small_cnn().save("net.onnx"), normal(200, 1, 8, 8)
    np.save("rows.npy", rows)
    tuning = harness.tune(path, data="rows.npy", batch="2,64", threads=1, seconds=12)
    for tuned in tuning.files:
        file = Path("exports/net", tuned.file)
        assert tuned.file == f"model.tuned-b{tuned.batch}-t1.onnx"
        assert {"FP32", "ort-int8-static", "ort-int8-qdq"} <= {trial.name for trial in tuned.trials}
        ours, theirs = onnx.load(file).graph, onnx.load(path).graph
        assert (ours.input, ours.output) == (theirs.input, theirs.output)
        assert {f"{node.domain}.{node.op_type}" for node in ours.node if node.domain} == set(
            tuned.other_operators
        )
        for count in (1, 7, 200):
            np.testing.assert_allclose(
                run_onnx(file, rows[:count])[0], run_onnx(path, rows[:count])[0], atol=0.5
            )
        assert math.prod(step.gain or 1 for step in tuned.steps) == pytest.approx(tuned.speedup)
    page = Path("reports/net/tune.md").read_text()
    assert "| model.tuned-b2-t1.onnx " in page
    examples = re.findall(r"```python\n(.*?# For batch (\d+).*?)```", page, re.DOTALL)
    assert examples[0][1] == "2"  # batch 64 has one of its own where its call differs
    for code, batch in examples:
        exec(code, names := {})
        assert names["outputs"][0].shape == (int(batch), 5)
    results = harness.compare(path, batch="1,64", variants="ort-tuned", **QUICK)
    assert [timing.batch for timing in results.timings if timing.variant == "ort-tuned"] == [64]
    assert results.variant("ort-tuned").status == "ok"
    small_cnn().add("Neg").save(path)
    harness.export(path, variants="ort-fp32")
    assert not list(Path("exports/net").glob("*tuned*"))


def test_a_layer_that_cannot_be_quantized_is_found_and_left_in_float():
    net = Net(64).linear(64, 64, "first").add("Tanh").add("Add", np.float32(900)).add("Abs")
    weight = normal(64, 64, scale=0.1)
    net.add("Gemm", weight, -900 * weight.sum(0), name="delicate").add("Tanh").linear(64, 64, "third").add(
        "Tanh"
    ).linear(64, 8, "last")
    (tuned,) = harness.tune(net.save("net.onnx"), data=normal(400, 64), batch=32, **ONE_CELL).files
    assert passing(tuned)[0] == "leave 1 of 4 layers in float: delicate"
    assert tuned.parity.passed


def test_a_depthwise_layer_whose_bias_would_overflow_gets_a_file_that_passes():
    weight = normal(16, 1, 3, 3)
    weight[::2] *= 1e-12
    net = Net(16, 8, 8).add("Conv", weight, np.full(16, 5, "f"), group=16).conv(16, 16)
    (tuned,) = harness.tune(net.save("net.onnx"), data=normal(99, 16, 8, 8), batch=8, **ONE_CELL).files
    assert "quantize to INT8" in passing(tuned)
    assert tuned.parity.passed


def test_a_tuned_file_goes_once_a_layer_in_it_has_to_stay_in_float():
    net, rows = Net(512).linear(512, 512, "a").relu().linear(512, 512, "b").save("net.onnx"), normal(400, 512)
    (tuned,) = harness.tune(net, data=rows, batch=64, **ONE_CELL).files
    harness.export(net, data=rows[:300], variants="ort-fp32")
    assert Path("exports/net", tuned.file).exists()
    harness.export(net, data=rows[:300], variants="ort-fp32", keep_float="a")
    assert Path("exports/net", tuned.file).exists() == (tuned.reason is not None)  # FP32 can stay


def test_where_nothing_passes_the_answer_is_fp32_with_the_reason():
    (tuned,) = harness.tune(
        mlp().save("net.onnx"), data=normal(99, 16), batch=1, min_sqnr=90, **ONE_CELL
    ).files
    assert "no lower-precision file keeps parity" in tuned.reason
    assert tuned.parity.sqnr_db > 100


def test_the_test_split_can_veto_and_the_answer_falls_back_to_fp32(monkeypatch):
    monkeypatch.setattr(Confirmation, "choices", lambda self: self.outcome.own.states)
    weight, odd = normal(512, 512, scale=0.06), normal(30, 512, scale=30)
    weight[0], odd[:, 0] = 0, 1e6  # too large for fixed scales, and for those that are set on each call
    net = Net(512).add("MatMul", weight).relu().linear(512, 512).save("net.onnx")
    (tuned,) = harness.tune(net, data=normal(400, 512), test_data=odd, batch=64, **ONE_CELL).files
    assert passing(tuned)
    assert tuned.parity.sqnr_db > 100
    assert tuned.reason.startswith("the test split vetoed the choice")


@pytest.mark.parametrize("fault", ["crash", "hang", "programming_error"])
def test_a_rewrite_that_crashes_or_hangs_costs_one_candidate_and_one_with_a_bug_fails(fault, monkeypatch):
    def matches(builder, candidate):
        if candidate.graph_rewrites == ("denormals",):
            builder._worker.call(odd_runtimes.spoil_rewrite, "denormals", fault)
            builder._worker.timeout = 1
        return plain(builder, candidate)

    plain, options = CandidateBuilder.matches, {"data": normal(99, 16), "batch": 1, **ONE_CELL}
    monkeypatch.setattr(CandidateBuilder, "matches", matches)
    if fault == "programming_error":
        with pytest.raises(RewriteFault, match="AttributeError"):
            harness.tune(mlp().save("net.onnx"), **options)
    else:
        assert "quantize to INT8" in passing(harness.tune(mlp().save("net.onnx"), **options).files[0])


def test_a_stopped_search_goes_on_from_where_it_was(caplog):
    options = {"data": normal(99, 1, 8, 8), "batch": 16, "threads": 1}

    class Interrupt(logging.Handler):
        def emit(self, record):
            if "Tuning for batch" in record.getMessage():
                raise KeyboardInterrupt

    caplog.set_level(logging.DEBUG, "harness")
    logging.getLogger("harness").addHandler(handler := Interrupt())
    try:
        with pytest.raises(KeyboardInterrupt):
            harness.tune(small_cnn().save("net.onnx"), **options)
    finally:
        logging.getLogger("harness").removeHandler(handler)
    assert "Calibrating: batch" in caplog.text
    caplog.clear()
    assert harness.tune("net.onnx", **options).files[0].parity.passed
    assert "Going on with an earlier search" in caplog.text
    assert "Calibrating: batch" not in caplog.text
    assert not Path("exports/.net.search").exists()


def test_with_no_time_the_answer_is_still_a_checked_file():
    (tuned,) = harness.tune(
        mlp().save("net.onnx"), data=normal(99, 16), batch=1, threads=1, seconds=0.01
    ).files
    assert (tuned.out_of_time, tuned.parity.passed) == (True, True)


def test_tuning_needs_data():
    with pytest.raises(InputError, match="tuning needs --data"):
        harness.tune(mlp().save("net.onnx"))


def test_a_linear_layer_on_3d_input_gets_an_integer_kernel():
    net = (
        Net(32, 256)
        .add("MatMul", normal(256, 256, scale=0.06), name="wide")
        .add("Add", normal(256), name="wide")
        .add("Erf")
    )
    folder = Path.cwd()
    model = Quantizer(
        prepare(net.save("net.onnx"), folder), lambda: [{"x": normal(9, 32, 256)}], 1, folder, folder
    ).build(Recipe())
    save(model, Path("tuned.onnx"))
    assert count_kernels(Path("tuned.onnx")) == Kernels(integer={"MatMulIntegerToFloat": 1})
