"""The plain recipes, on graphs that trip quantizers."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import Net, cli, mlp, normal, run_onnx

import harness
from harness import InputError
from harness.graph.float_layers import keep_in_float
from harness.graph.prepare import prepare
from harness.graph.quantization.quantizer import Quantizer, Recipe
from harness.graph.saving import save

pytestmark = pytest.mark.parity


def test_every_one_of_thousands_of_samples_counts():
    rows = normal(4000, 16)
    manifest = harness.export(
        mlp().save("net.onnx"), data=rows, test_data=normal(50, 16), variants="ort-int8-qdq"
    )
    assert manifest.variants[-1].recipe["calibration_samples"] == manifest.data.train == 3400
    graph = onnx.load("exports/net/model.int8-qdq.onnx").graph
    scale = next(numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name == "x_scale")
    assert 255 * scale > np.ptp(np.sort(rows, None)[[3, -4]])


def test_a_rejected_variant_is_a_finding_unless_it_was_named():
    mlp().save("net.onnx")
    np.save("rows.npy", normal(99, 16))
    assert cli("export", "net.onnx", "--data", "rows.npy").returncode == 0
    assert Path("exports/net/model.int8-qdq.onnx").exists()
    strict = cli("export", "net.onnx", "--min-sqnr", 90)
    assert (strict.returncode, "harness tune" in strict.stdout) == (0, True)
    assert [file.name for file in Path("exports/net").glob("model.*")] == ["model.fp32.onnx"]
    assert cli("export", "net.onnx", "--variants", "ort-int8-qdq").returncode == 1


def test_an_attention_mask_is_not_quantized():
    net = (
        Net(16)
        .linear(16, 8)
        .add("Add", np.array([0] * 5 + [np.finfo("f").min] * 3, "f"))
        .add("Softmax")
        .linear(8, 4)
    )
    manifest = harness.export(
        net.save("net.onnx"), data=normal(200, 16), variants="ort-int8-static,ort-int8-qdq"
    )
    assert [variant.status for variant in manifest.variants] == ["ok"] * 3


def test_dynamic_int8_is_checked_in_mixed_batches():
    rows = normal(100, 16)
    rows[::20] *= 300  # alone, each row has its own scale; together, these take the levels of the others
    path = mlp().save("net.onnx")
    manifest = harness.export(path, test_data=rows, variants="ort-int8-dynamic", output_kind="embeddings")
    assert manifest.variants[-1].status == "rejected"
    alone = np.concatenate(
        [run_onnx("exports/net/int8-dynamic.onnx.rejected", row[None])[0] for row in rows[1:20]]
    )
    np.testing.assert_allclose(alone, run_onnx(path, rows[1:20])[0], atol=0.15)


def test_quantization_goes_on_where_shape_inference_fails():
    net = Net(16).linear(16, 16).add("FusedMatMul", normal(16, 4), domain="com.microsoft").add("Neg")
    manifest = harness.export(net.save("net.onnx"), data=normal(400, 16), variants="ort-int8-qdq")
    assert manifest.variants[-1].recipe["skipped_steps"] == ["symbolic_shape"]
    assert manifest.variants[-1].kernels.integer == {"QGemm": 1}
    assert {path.name for path in Path().iterdir()} == {"net.onnx", "exports"}


def test_a_layer_can_be_kept_in_float_and_a_wrong_name_gets_the_nearest():
    options = {"data": normal(99, 16), "variants": "ort-int8-qdq,ort-int8-dynamic"}
    manifest = harness.export(mlp().save("net.onnx"), keep_float="out", **options)
    assert [sum(variant.kernels.floating.values()) for variant in manifest.variants[1:]] == [1, 1]
    with pytest.raises(InputError, match="no layer is named 'hiden'; did you mean hidden"):
        harness.export("net.onnx", keep_float="hiden", **options)


def test_int8_that_wipes_out_a_rare_class_is_rejected_and_tune_mends_it():
    rows, is_rare = 300 * normal(8000, 4), np.arange(8000) % 200 == 0
    rows[:, 0] += 30 * np.sign(rows[:, 0])
    rows[:, 3] = is_rare  # far under one step of the large columns
    weight = np.zeros((4, 3), "f")
    weight[0, :2], weight[3, 2] = (-0.02, 0.02), 40
    path = Net(4).add("Gemm", weight, np.array([0, 0, -6], "f")).save("net.onnx")
    data = {"x": rows, "labels": np.where(is_rare, 2, rows[:, 0] > 0)}
    options = {"data": data, "classes": "low,high,fraud", "batch": 8, "threads": 1}
    results = harness.compare(path, variants="ort-int8-qdq", seconds=0.1, **options)
    assert "the recall of class 2 falls from 100% to 0%" in results.variant("ort-int8-qdq").reason
    assert re.search(r"fraud .* 100.0% .* 0.0% ", results.report.read_text())
    (tuned,) = harness.tune(path, seconds=3, **options).files
    assert (run_onnx(Path("exports/net", tuned.file), rows[is_rare])[0].argmax(1) == 2).all()


POOL = {"kernel_shape": [2, 2], "strides": [2, 2], "count_include_pad": 1}
AWKWARD = {
    "pool over the edge": lambda net: net.add("AveragePool", ceil_mode=1, **POOL),
    "padded pool over the edge": lambda net: net.add("AveragePool", ceil_mode=1, pads=[1, 1, 1, 1], **POOL),
    "dilated pool": lambda net: net.add("AveragePool", dilations=[2, 2], **POOL),
    "resize by axes": lambda net: net.add("Resize", "", np.array([2, 3], "f"), axes=[2, 3]),
    "resize to sizes by axes": lambda net: net.add("Resize", "", "", np.array([9]), axes=[-1], mode="linear"),
    "grouped deconvolution": lambda net: net.add("ConvTranspose", normal(8, 4, 2, 2), group=2),
    "constant on the left": lambda net: net.add("MatMul", net.last, on=net.weight(normal(6, 5))),
}


@pytest.mark.parametrize("add_layer", AWKWARD.values(), ids=AWKWARD)
def test_operators_that_onnxruntime_quantizes_badly_keep_their_function(add_layer, tmp_path):
    path = add_layer(Net(3, 5, 5, opset=19).conv(3, 8).relu()).conv(8, 4, 1).save("net.onnx")
    rows = normal(200, 3, 5, 5)
    manifest = harness.export(path, data=rows, variants="ort-int8-static,ort-int8-qdq")
    assert [variant.reason for variant in manifest.variants] == [None] * 3
    assert min(variant.parity.sqnr_db for variant in manifest.variants) > 28
    quantizer = Quantizer(prepare(path, tmp_path), lambda: [{"x": rows}], 1, tmp_path, tmp_path)
    keep_in_float(model := quantizer.build(Recipe()))
    save(model, Path("tuned.onnx"))
    expected = run_onnx(path, rows)[0]
    assert np.linalg.norm(run_onnx("tuned.onnx", rows)[0] - expected) < 0.04 * np.linalg.norm(expected)
