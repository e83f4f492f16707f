"""The plain recipes, on graphs that trip quantizers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import Net, cli, mlp, normal, run_onnx

import harness
from harness import InputError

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
