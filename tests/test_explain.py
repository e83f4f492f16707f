"""Each finding, on a model that has the fault and on one that does not."""

from pathlib import Path

import numpy as np
import pytest
from onnxruntime import quantization
from support import Net, mlp, normal, small_cnn

import harness
from harness.optimize.explaining.speed import explain_speed
from harness.records import Signature


def explained(net, batch=1, quantized=True):
    fp32 = path = net.save("fp32.onnx")
    feed = {"x": normal(batch, *(dim.dim_value for dim in net.inputs[0].type.tensor_type.shape.dim[1:]))}
    if quantized:
        reader = type("Reader", (), {"feeds": iter([feed]), "get_next": lambda self: next(self.feeds, None)})
        quantization.quantize_static(
            fp32, path := Path("int8.onnx"), reader(), activation_type=quantization.QuantType.QUInt8
        )
    signature = Signature(inputs=[], outputs=[], output_kinds={}, timed_shapes={}, fixed_batch=batch)
    return explain_speed("net", "int8", path, fp32, feed, 1, signature)


def wide():
    return Net(1024).linear(1024, 1024, "wide")


CASES = {
    "slow-convolution": ("first", (small_cnn(1),), (small_cnn(4),)),
    "float-layer": (
        "up",
        (Net(4, 4, 4).conv(4, 16).add("ConvTranspose", normal(16, 4, 2, 2), name="up"),),
        (mlp(),),
    ),
    "unfused-quantize": (None, (Net(8).linear(8, 8).add("Erf").linear(8, 8),), (mlp(),)),
    "layout": (None, (small_cnn(4),), (mlp(),)),
    "memory-bound": ("wide", (wide(), 1, False), (wide(), 128, False)),
    "call-overhead": (None, (Net(2).relu(), 1, False), (wide(), 128, False)),
    "denormals": (
        "tiny",
        (Net(8).add("MatMul", normal(8, 8, scale=1e-40), name="tiny"), 1, False),
        (mlp(), 1, False),
    ),
}


@pytest.mark.parametrize("fault", CASES)
def test_a_fault_is_found_only_where_it_is(fault):
    layer, faulty, sound = CASES[fault]
    findings = explained(*faulty).findings
    (finding,) = (finding for finding in findings if finding.fault == fault)
    assert layer is None or finding.layers == [layer]
    assert [each.cost_us for each in findings] == sorted((each.cost_us for each in findings), reverse=True)
    assert fault not in {finding.fault for finding in explained(*sound).findings}


def test_executed_nodes_are_mapped_back_to_the_models_layers(digits_run):
    layers = {layer.name: layer for layer in digits_run[1].explanation.layers if layer.macs}
    assert list(layers) == ["features.conv1", "features.conv2", "head.fc1", "head.fc2"]
    assert [layer.variant_kernel.partition(",")[0] for layer in layers.values()] == ["QLinearConv"] * 2 + [
        "QGemm"
    ] * 2
    assert all("Conv" in layer.fp32_kernel or "Gemm" in layer.fp32_kernel for layer in layers.values())
    assert layers["head.fc1"].macs == 128 * 32_768


def test_the_layer_that_causes_the_loss_is_named():
    spread = np.where(np.arange(16) == 0, 500, 1).astype("f")
    net = Net(16).linear(16, 16, "before").add("Tanh").add("Mul", spread).add("Abs")
    net.add("MatMul", normal(16, 16) / spread[:, None], name="culprit").add("Tanh").linear(16, 4, "after")
    explanation = harness.explain(net.save("net.onnx"), data=normal(300, 16))
    assert explanation.accuracy_culprits == ["culprit"]
    levels = {layer.name: layer.sqnr_db for layer in explanation.layers}
    assert levels["before"] > 30 > 15 > levels["culprit"]
    assert "culprit" in Path("reports/net/explain.md").read_text()
