"""Removes what rewrites leave behind: transposes that cancel, reshapes in a row, and dead nodes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.graph.edit import Editor, bypass, made_by, replace, setting, sizes
from harness.graph.operands import if_fixed, operand, set_operand

LAYOUT_OPERATORS = ("QLinearConv", "MaxPool")  # onnxruntime cancels the transposes around these itself


def _cancel_transposes(node: ir.Node) -> bool:
    earlier = made_by(operand(node), "Transpose") if node.op_type == "Transpose" else None
    if not earlier or not setting(node, "perm") or not setting(earlier, "perm"):
        return False
    order = [setting(earlier, "perm")[axis] for axis in setting(node, "perm")]
    if order == sorted(order):
        return bypass(node.outputs[0], operand(earlier))
    if made_by(operand(earlier), *LAYOUT_OPERATORS):
        return False
    replace(node.outputs[0], Editor(node).transpose(operand(earlier), order))
    return True


def _moves_nothing(transpose: ir.Node) -> bool:
    known, order = sizes(operand(transpose)), setting(transpose, "perm")
    if not known or not order or made_by(operand(transpose), *LAYOUT_OPERATORS):
        return False
    moved = [axis for axis in order if known[axis] != 1]
    return moved == sorted(moved)


def _merge_reshapes(node: ir.Node) -> bool:
    shape = if_fixed(node, "shape")
    if shape is None or 0 in shape:  # a 0 copies a size from the input, which is about to change
        return False
    earlier = made_by(operand(node), "Reshape", "Flatten", "Transpose")
    if earlier and (earlier.op_type != "Transpose" or _moves_nothing(earlier)):
        set_operand(node, "input", operand(earlier))
        return True
    same = np.array_equal([size or -1 for size in sizes(operand(node))], shape)
    return same and len(shape) > 0 and bypass(node.outputs[0], operand(node))


def tidy(model: ir.Model) -> None:
    changed = True
    while changed:
        common.RemoveUnusedNodesPass()(model)
        changed = sum(_cancel_transposes(node) or _merge_reshapes(node) for node in list(model.graph)) > 0
