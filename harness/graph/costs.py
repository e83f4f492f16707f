"""The shapes in an ONNX graph for one input, and the multiply-accumulates of each node."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from harness.arrays import Arrays
from harness.graph.taps import tap

Shape = tuple[int, ...]
WEIGHT_INPUT = {
    "Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1, "FusedConv": 1,
    "MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3, "Gemm": 1, "QGemm": 3, "FusedGemm": 1,
    "FusedMatMul": 1, "MatMulIntegerToFloat": 1, "DynamicQuantizeMatMul": 1, "MatMulNBits": 1,
    "Attention": 1, "QAttention": 1, "LSTM": 1, "GRU": 1, "RNN": 1,
}  # fmt: skip


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def activations(graph: onnx.GraphProto) -> set[str]:
    """The values that depend on the values of an input, and not only on its shape."""
    found = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        if node.op_type not in ("Shape", "Size") and (has_body or found.intersection(node.input)):
            found.update(node.output)
    return found - {""}


def measure_shapes(path: Path, graph: onnx.GraphProto, feed: Arrays) -> dict[str, Shape]:
    """By running it: shape inference gives up on many real graphs."""
    values = tap(path, (name for node in graph.node for name in node.output if name))(feed) | feed
    shapes = {name: tuple(value.shape) for name, value in values.items() if hasattr(value, "shape")}
    return shapes | {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}


def is_convolution(operator: str) -> bool:
    return "Conv" in operator


def macs(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    if node.op_type not in WEIGHT_INPUT or len(node.input) <= WEIGHT_INPUT[node.op_type]:
        return 0
    given, weight = (shapes.get(node.input[index], ()) for index in (0, WEIGHT_INPUT[node.op_type]))
    output = shapes.get(node.output[0], ())
    if not given or not weight:
        return 0
    if is_convolution(node.op_type):
        return math.prod(given if node.op_type == "ConvTranspose" else output) * math.prod(weight[1:])
    if node.op_type in ("LSTM", "GRU", "RNN"):
        return math.prod(given[:2]) * (math.prod(weight) + math.prod(shapes[node.input[2]]))
    if node.op_type.endswith("Attention"):
        projection = math.prod(given[:-1]) * math.prod(weight) if len(weight) == 2 else 0
        return projection + 2 * math.prod(output) * given[-2]
    return math.prod(output) * (given[-2] if attributes(node).get("transA") else given[-1])
