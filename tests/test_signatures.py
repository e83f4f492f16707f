"""Models whose inputs and outputs are not tensors with the batch first."""

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper
from onnxruntime.datasets import get_example
from support import QUICK, Net, normal, run_onnx
from torch import nn

import harness


def compare(model, variants=("ort-fp32",), **options):
    results = harness.compare(model, variants=list(variants), **QUICK, **options)
    assert [(each.name, each.reason) for each in results.variants if each.status != "ok"] == []
    assert set(variants) <= {timing.variant for timing in results.timings}
    return results


class Stateful(nn.Module):
    """Its state has the layers first, one input has no batch axis, and both ends are containers."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 8, num_layers=2, batch_first=True)

    def forward(self, parts, state, scales):
        steps, state = self.gru(parts["left"] * scales[0] + parts["right"] * scales[2], state)
        return {"last": steps[:, -1], "more": [{"state": state}, steps.mean(1)]}


def test_a_batch_on_any_axis_or_none_in_dicts_and_lists():
    model = Stateful().eval()
    arrays = {"left": normal(50, 3, 4), "right": normal(50, 3, 4, seed=1), "state": normal(2, 50, 8)}
    arrays["scales"] = np.float32([1, 2, 3])
    np.savez("inputs.npz", **{f"parts.{n}" if n in ("left", "right") else n: a for n, a in arrays.items()})
    results = compare(model, ("ort-fp32", "torchscript"), data="inputs.npz", batch=[1, 8], name="net")
    assert [each.batch_axis for each in results.signature.inputs] == [0, 0, 1, None]
    found = run_onnx("exports/net/model.fp32.onnx", dict(np.load("inputs.npz")))
    left, right, state, scales = map(torch.from_numpy, arrays.values())
    expected = model({"left": left, "right": right}, state, scales)["more"][0]["state"]
    np.testing.assert_allclose(found[1], expected.detach(), atol=1e-5)


def test_a_file_with_its_batch_on_the_second_axis_is_quantized():
    net = Net("batch", 16, batch=1).add("MatMul", normal(16, 32)).relu()
    np.savez("inputs.npz", x=normal(1, 200, 16))
    results = compare(net.save("net.onnx"), ("ort-fp32", "ort-int8-qdq"), data="inputs.npz", batch=[1, 8])
    assert {timing.batch for timing in results.timings} == {1, 8}


@pytest.mark.parametrize("name", ["logreg_iris.onnx", "mul_1.onnx", "sigmoid.onnx"])
def test_onnxruntimes_own_examples_are_timed(name):
    assert compare(get_example(name)).recommendations


def save(nodes, inputs, outputs):
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 2)]
    graph = helper.make_graph(nodes, "net", inputs, outputs)
    onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=9), "net.onnx")
    return "net.onnx"


def test_a_classifier_with_string_labels_and_a_map_of_probabilities():
    """As skl2onnx writes one."""
    names = {"domain": "ai.onnx.ml", "classlabels_strings": ["cat", "ant", "bee"]}
    weights = {
        "coefficients": np.eye(3).ravel().tolist(),
        "intercepts": [0.0] * 3,
        "post_transform": "SOFTMAX",
    }
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, number))
    model = save(
        [
            helper.make_node("LinearClassifier", ["x"], ["label", "shares"], **names, **weights),
            helper.make_node("ZipMap", ["shares"], ["probability"], **names),
        ],
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 3])],
        [
            helper.make_tensor_value_info("label", TensorProto.STRING, [None]),
            helper.make_value_info("probability", maps),
        ],
    )
    x = normal(100, 3)
    labels = np.array(names["classlabels_strings"])[x.argmax(1)]
    pd.DataFrame(x, columns=list("abc")).assign(label=labels).to_csv("rows.csv", index=False)
    assert compare(model, data="rows.csv", batch=[1, 8]).variant("ort-fp32").accuracy == 1
    assert harness.predict(model, "0,5,0").predictions[0].label == "ant"


def test_strings_in_and_a_sequence_out():
    codes = {"domain": "ai.onnx.ml", "keys_strings": ["a", "b"], "values_floats": [1.0, 2.0]}
    model = save(
        [
            helper.make_node("LabelEncoder", ["word"], ["code"], **codes),
            helper.make_node("SequenceConstruct", ["code", "code"], ["codes"]),
        ],
        [helper.make_tensor_value_info("word", TensorProto.STRING, [None, 1])],
        [helper.make_tensor_sequence_value_info("codes", TensorProto.FLOAT, None)],
    )
    assert compare(model, batch=[1, 8]).recommendations
