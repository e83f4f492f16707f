"""Turns operator form into quantize and dequantize pairs around standard operators."""

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, replace, settings
from harness.graph.operands import INPUT_GRID, OUTPUT_GRID, by_name, fixed, operand, operands, optional
from harness.graph.tidy import tidy

OPERATORS = ("QGemm", "QLinearConv", "MatMulIntegerToFloat")


def _restored(edit: Editor, levels: ir.Value | None, scale: Array, axis: int, dtype: type) -> ir.Value:
    return edit.add("DequantizeLinear", levels, scale, np.zeros(scale.shape, dtype), axis=axis)


def _convert(node: ir.Node) -> ir.Value:
    edit, is_convolution = Editor(node), node.op_type == "QLinearConv"
    source = edit.add("DequantizeLinear", *operands(node, "input", *INPUT_GRID))
    weight_scale = fixed(node, "weight_scale")
    weight = _restored(edit, operand(node, "weight"), weight_scale, 0 if is_convolution else 1, np.int8)
    if node.op_type == "MatMulIntegerToFloat":
        return edit.add("Add", edit.main("MatMul", source, weight), operand(node, "bias"))
    bias = _restored(edit, operand(node, "bias"), fixed(node, "input_scale") * weight_scale, 0, np.int32)
    output = edit.main("Conv" if is_convolution else "Gemm", source, weight, bias, **settings(node))
    if optional(node, "output_scale"):
        return edit.add("QuantizeLinear", output, *operands(node, *OUTPUT_GRID))
    return output


def _fuses_again(node: ir.Node) -> bool:
    """Whether onnxruntime turns the pairs back into this kernel. A ReLU after a float result stops it."""
    return node.op_type == "QGemm" and ("output_scale" in by_name(node) or not node.outputs[0].consumers())


def as_standard(model: ir.Model, everywhere: bool) -> None:
    """For onnxruntime, only where that costs nothing."""
    for node in list(model.graph):
        if node.op_type in OPERATORS and (everywhere or _fuses_again(node)):
            replace(node.outputs[0], _convert(node))
    tidy(model)
