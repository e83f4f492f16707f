"""Operators that onnxruntime's quantizer or its integer kernels get wrong."""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, constant, setting, sizes
from harness.graph.operands import operand, optional, set_operand


def _is_dilated(node: ir.Node) -> bool:
    return any(dilation != 1 for dilation in setting(node, "dilations", ()))


def _counts_overhang(node: ir.Node) -> bool:
    """The integer pool divides by the whole window, even where that hangs over the edge."""
    return bool(setting(node, "ceil_mode", 0) and setting(node, "count_include_pad", 0))


def is_padded(node: ir.Node) -> bool:
    return any(setting(node, "pads", ())) or setting(node, "auto_pad", "").startswith("SAME")


def stays_in_float(node: ir.Node) -> bool:
    if node.op_type == "AveragePool":
        return _is_dilated(node) or (_counts_overhang(node) and is_padded(node))
    if node.op_type == "ConvTranspose":  # its weights have no axis of output channels
        return setting(node, "group", 1) > 1
    return node.op_type in ("MatMul", "Gemm") and constant(operand(node)) is not None


def _resize_on_every_axis(node: ir.Node) -> None:
    """onnxruntime changes the layout around a Resize, and forgets its `axes`."""
    axes, edit = np.array(setting(node, "axes")), Editor(node)
    rank, by_sizes = len(sizes(operand(node))), optional(node, "sizes") is not None
    is_plain = setting(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if not rank or not is_plain or setting(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return
    name = "sizes" if by_sizes else "scales"
    unchanged = edit.add("Shape", operand(node)) if by_sizes else np.ones(rank, np.float32)
    set_operand(node, name, edit.add("ScatterElements", unchanged, axes % rank, operand(node, name)))
    del node.attributes["axes"]


def suit_integer_kernels(model: ir.Model) -> bool:
    """Spells the same function in the form that they take. Returns whether anything changed."""
    changed = False
    for node in list(model.graph):
        if node.op_type == "Resize" and "axes" in node.attributes:
            _resize_on_every_axis(node)
            changed = True
        if node.op_type == "AveragePool" and not stays_in_float(node):
            changed |= node.attributes.pop("dilations", None) is not None
            if _counts_overhang(node):  # with no padding, there is none to count
                changed |= node.attributes.pop("count_include_pad") is not None
    return changed


def show_float_uses(model: ir.Model) -> bool:
    """In operator form, onnxruntime's quantizer forgets to dequantize for a Where or for a node's body.

    It does for an Identity, which the runtime drops again. Returns whether anything changed.
    """
    changed = False
    for node in list(model.graph):
        for user in ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node])):
            if user is node and node.op_type != "Where":
                continue
            for place, value in enumerate(user.inputs):
                if value is None or (maker := value.producer()) is None:
                    continue
                if maker.graph is model.graph and value.dtype in (None, ir.DataType.FLOAT):
                    copy = Editor(node).add("Identity", value)
                    copy.type, copy.shape, changed = value.type, value.shape, True
                    user.replace_input_with(place, copy)
    return changed
