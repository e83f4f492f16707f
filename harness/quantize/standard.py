"""Turns operator form into quantize and dequantize pairs around standard operators."""

import numpy as np
import onnx_ir as ir

from harness.arrays import Array
from harness.graph.edit import Editor, fixed, optional, replace, settings
from harness.graph.tidy import tidy

OPERATORS = ("QGemm", "QLinearConv", "MatMulIntegerToFloat")


def _restored(edit: Editor, levels: ir.Value | None, scale: Array, axis: int, dtype: type) -> ir.Value:
    return edit.add("DequantizeLinear", levels, scale, np.zeros(scale.shape, dtype), axis=axis)


def _convert(node: ir.Node) -> ir.Value:
    edit, inputs = Editor(node), node.inputs
    if node.op_type == "MatMulIntegerToFloat":
        source = edit.add("DequantizeLinear", inputs[0], inputs[2], inputs[4])
        product = edit.main("MatMul", source, _restored(edit, inputs[1], fixed(node, 3), 1, np.int8))
        return edit.add("Add", product, inputs[6])
    is_gemm = node.op_type == "QGemm"
    source = edit.add("DequantizeLinear", *inputs[:3])
    weight = _restored(edit, inputs[3], fixed(node, 4), int(is_gemm), np.int8)
    bias = _restored(edit, inputs[6 if is_gemm else 8], fixed(node, 1) * fixed(node, 4), 0, np.int32)
    output = edit.main("Gemm" if is_gemm else "Conv", source, weight, bias, **settings(node))
    ends = inputs[7:9] if is_gemm else inputs[6:8]
    return edit.add("QuantizeLinear", output, *ends) if optional(node, 7) is not None else output


def _fuses_again(node: ir.Node) -> bool:
    """Whether onnxruntime turns the pairs back into this kernel. A ReLU after a float result stops it."""
    return node.op_type == "QGemm" and (optional(node, 7) is not None or not node.outputs[0].consumers())


def as_standard(model: ir.Model, everywhere: bool) -> None:
    """For onnxruntime, only where that costs nothing."""
    for node in list(model.graph):
        if node.op_type in OPERATORS and (everywhere or _fuses_again(node)):
            replace(node.outputs[0], _convert(node))
    tidy(model)
