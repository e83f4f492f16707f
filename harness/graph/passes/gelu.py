"""Fuses x × (1 + erf(x / √2)) / 2 into one kernel. onnxruntime misses the order that PyTorch writes it in."""

import onnx_ir as ir

from harness.graph.edit import CONTRIB, Editor, is_number, made_by, other_operand, replace, sole_user
from harness.graph.operands import operand
from harness.graph.passes.base import at_each_node, throughout


def _fuse(erf: ir.Node) -> bool:
    scaling = made_by(operand(erf), "Div", "Mul") if erf.op_type == "Erf" else None
    if not scaling or not is_number(
        operand(scaling, "other"), 2**0.5 if scaling.op_type == "Div" else 2**-0.5
    ):
        return False
    source, last = operand(scaling), sole_user(erf.outputs[0], "Add")
    factors: list[ir.Value | None] = []
    if not last or not is_number(other_operand(last, erf.outputs[0]), 1) or source.dtype != ir.DataType.FLOAT:
        return False
    while len(factors) < 2 and (product := sole_user(last.outputs[0], "Mul")):
        factor, last = other_operand(product, last.outputs[0]), product
        half = made_by(factor, "Mul") if factor is not source else None
        factors += half.inputs if half else [factor]
    if len(factors) != 2 or source not in factors or not any(is_number(each, 0.5) for each in factors):
        return False
    replace(last.outputs[0], Editor(last, erf.name).main("Gelu", source, domain=CONTRIB))
    return True


REWRITE = throughout("gelu", "fuse GELU into one kernel", at_each_node(_fuse), standard=False)
