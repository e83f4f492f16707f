"""Finds the hard sigmoid in relu6(x + 3) / 6, which onnxruntime can then fuse or run on integers."""

import onnx_ir as ir

from harness.graph.edit import Editor, is_number, made_by, other_operand, replace, sole_user
from harness.graph.operands import operand, optional
from harness.graph.passes.base import at_each_node, throughout


def _sixth(value: ir.Value) -> ir.Value | None:
    node = sole_user(value, "Div", "Mul")
    if node and node.op_type == "Div" and is_number(operand(node, "other"), 6):
        return node.outputs[0]
    return (
        node.outputs[0]
        if node and node.op_type == "Mul" and is_number(other_operand(node, value), 1 / 6)
        else None
    )


def _fuse(clip: ir.Node) -> bool:
    shift = made_by(operand(clip), "Add") if clip.op_type == "Clip" else None
    if not shift or not is_number(optional(clip, "low"), 0) or not is_number(optional(clip, "high"), 6):
        return False
    three = next((value for value in shift.inputs if is_number(value, 3)), None)
    source, clipped = three and other_operand(shift, three), clip.outputs[0]
    product = sole_user(clipped, "Mul")
    result = _sixth(clipped) or (product and _sixth(product.outputs[0]))
    if not source or not result or source.dtype != ir.DataType.FLOAT:
        return False
    gate = Editor(clip).add("HardSigmoid", source, alpha=1 / 6, beta=0.5)
    gate.type, gate.shape = clipped.type, clipped.shape
    if product and not _sixth(clipped):  # x × relu6(x + 3) / 6 divides last
        gate = Editor(product).main("Mul", other_operand(product, clipped), gate)
    replace(result, gate)
    return True


REWRITE = throughout("hard-sigmoid", "fuse hard sigmoids that are written out", at_each_node(_fuse))
