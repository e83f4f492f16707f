"""Keeps a float layer in float.

onnxruntime quantizes any convolution or linear layer that it finds between a dequantize and a quantize
node, with one 8-bit scale for all its weights. That loses the accuracy for which the layer was left
out, and saturates on a CPU without VNNI. A copy before the layer breaks the pattern.
"""

import onnx_ir as ir

from harness.graph.edit import Editor, constant, made_by, optional
from harness.graph.integer_limits import stays_in_float

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
CROSSED = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Flatten")  # by quantize nodes


def _dequantized(value: ir.Value | None) -> bool:
    while mover := made_by(value, *CROSSED):
        value = mover.inputs[0]
    return made_by(value, "DequantizeLinear") is not None


def _quantized_next(node: ir.Node) -> bool:
    passed = (*CROSSED, "Relu", "Clip", *["Add"] * (node.op_type == "MatMul"))
    return any(
        user.op_type == "QuantizeLinear" or (user.op_type in passed and _quantized_next(user))
        for user in node.outputs[0].consumers()
    )


def shield_float_layers(model: ir.Model) -> None:
    for node in list(model.graph):
        in_float = node.op_type in LAYERS and constant(optional(node, 1)) is not None
        if (in_float or stays_in_float(node)) and _dequantized(node.inputs[0]) and _quantized_next(node):
            node.replace_input_with(0, Editor(node).add("Max", node.inputs[0]))
