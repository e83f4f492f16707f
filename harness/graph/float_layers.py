"""Keeps a float layer in float.

onnxruntime quantizes any convolution or linear layer that it finds between a dequantize and a quantize
node, with one 8-bit scale for all its weights. That loses the accuracy for which the layer was left
out, and saturates on a CPU without VNNI. A copy before the layer breaks the pattern.
"""

import onnx_ir as ir

from harness.graph.edit import Editor, made_by
from harness.graph.integer_limits import stays_in_float
from harness.graph.operands import if_fixed, operand, set_operand

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
CROSSED = ("MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Flatten")  # by quantize nodes


def _dequantized(value: ir.Value | None) -> bool:
    while mover := made_by(value, *CROSSED):
        value = operand(mover)
    return made_by(value, "DequantizeLinear") is not None


def _quantized_next(node: ir.Node) -> bool:
    passed = [*CROSSED, "Relu", "Clip"]
    if node.op_type == "MatMul":
        passed.append("Add")
    users = node.outputs[0].consumers()
    return any(u.op_type == "QuantizeLinear" or (u.op_type in passed and _quantized_next(u)) for u in users)


def keep_in_float(model: ir.Model) -> None:
    for node in list(model.graph):
        in_float = node.op_type in LAYERS and if_fixed(node, "weight") is not None
        if (in_float or stays_in_float(node)) and _dequantized(operand(node)) and _quantized_next(node):
            set_operand(node, "input", Editor(node).add("Max", operand(node)))
