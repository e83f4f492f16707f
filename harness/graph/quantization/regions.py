"""Which values can stay as 8-bit integers from one quantized layer to the next."""

from collections.abc import Iterable

import onnx_ir as ir

from harness.graph.edit import constant, setting, sole_user
from harness.graph.integer_limits import stays_in_float
from harness.graph.layers import WeightedLayer
from harness.graph.operands import if_fixed

# These only move or pick values, so they keep the scale of their input.
MOVERS = ("MaxPool", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze")
POOLS = ("AveragePool", "GlobalAveragePool")
# onnxruntime has integer kernels for these, which it picks when they lie between quantize nodes.
RESCALERS = ("Add", "Mul", "Concat", "Sigmoid", "HardSigmoid", "LeakyRelu", *POOLS)


def is_mover(node: ir.Node) -> bool:
    nearest = node.op_type == "Resize" and setting(node, "mode", "nearest") == "nearest"
    return (node.op_type in MOVERS or nearest) and len(node.outputs) == 1


def is_rescaler(node: ir.Node) -> bool:
    return node.op_type in RESCALERS and not stays_in_float(node)


def after_activation(value: ir.Value) -> ir.Value:
    """The output of a ReLU or clip that follows: the ends of the integer range do its work."""
    node = sole_user(value, "Relu", "Clip")
    if node and node.op_type == "Clip":
        low, high = if_fixed(node, "low"), if_fixed(node, "high")
        node = node if low is not None and high is not None and low == 0 < high else None
    return node.outputs[0] if node else value


def wanted_as_integers(model: ir.Model, layers: Iterable[WeightedLayer]) -> set[ir.Value]:
    """The values that reach one of these layers through operators with integer kernels."""
    wanted = {layer.source for layer in layers if layer.is_convolution or layer.on_rows}
    for node in reversed(model.graph):
        if after_activation(node.outputs[0]) in wanted and (is_mover(node) or is_rescaler(node)):
            inputs = node.inputs[:1] if is_mover(node) else node.inputs
            wanted.update(value for value in inputs if value is not None and constant(value) is None)
    return wanted


def needs_range(model: ir.Model, layers: list[WeightedLayer]) -> list[ir.Value]:
    wanted = wanted_as_integers(model, layers)
    values = [layer.source for layer in layers]
    values += [after_activation(layer.output) for layer in layers if layer.is_convolution or layer.on_rows]
    results = (after_activation(node.outputs[0]) for node in model.graph if is_rescaler(node))
    values += [value for value in results if value in wanted and value.dtype == ir.DataType.FLOAT]
    return list(dict.fromkeys(values))
