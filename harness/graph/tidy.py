"""Removes what rewrites leave behind: transposes that cancel, reshapes in a row, and dead nodes."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.graph.edit import Editor, bypass, constant, given, made_by, replace, setting, sizes

LAYOUT_OPERATORS = ("QLinearConv", "MaxPool")  # onnxruntime cancels the transposes around these itself


def _cancel_transposes(node: ir.Node) -> bool:
    earlier = made_by(node.inputs[0], "Transpose") if node.op_type == "Transpose" else None
    if not earlier or not setting(node, "perm") or not setting(earlier, "perm"):
        return False
    order = [setting(earlier, "perm")[axis] for axis in setting(node, "perm")]
    if order == sorted(order):
        return bypass(node.outputs[0], given(earlier, 0))
    if made_by(earlier.inputs[0], *LAYOUT_OPERATORS):
        return False
    replace(node.outputs[0], Editor(node).transpose(given(earlier, 0), order))
    return True


def _moves_nothing(transpose: ir.Node) -> bool:
    known, order = sizes(transpose.inputs[0]), setting(transpose, "perm")
    if not known or not order or made_by(transpose.inputs[0], *LAYOUT_OPERATORS):
        return False
    moved = [axis for axis in order if known[axis] != 1]
    return moved == sorted(moved)


def _merge_reshapes(node: ir.Node) -> bool:
    shape = constant(node.inputs[1]) if node.op_type == "Reshape" else None
    if shape is None or 0 in shape:  # a 0 copies a size from the input, which is about to change
        return False
    earlier = made_by(node.inputs[0], "Reshape", "Flatten", "Transpose")
    if earlier and (earlier.op_type != "Transpose" or _moves_nothing(earlier)):
        node.replace_input_with(0, earlier.inputs[0])
        return True
    same = np.array_equal([size or -1 for size in sizes(node.inputs[0])], shape)
    return same and len(shape) > 0 and bypass(node.outputs[0], given(node, 0))


def tidy(model: ir.Model) -> None:
    changed = True
    while changed:
        common.RemoveUnusedNodesPass()(model)
        changed = sum(_cancel_transposes(node) or _merge_reshapes(node) for node in list(model.graph)) > 0
