"""Gives a depthwise convolution a multiple of 16 channels, which its fast integer kernel needs.

The convolution before it makes the spare channels, and the one after it ignores them, so nothing is copied.
"""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import made_by, setting, sizes, sole_user
from harness.graph.operands import fixed, operand, set_operand
from harness.graph.passes.base import at_one_node

CHANNEL_MULTIPLE = 16


def _neighbours(node: ir.Node) -> tuple[ir.Node, ir.Node] | None:
    before, after = made_by(operand(node), "QLinearConv"), sole_user(node.outputs[0], "QLinearConv")
    if not before or not after or sole_user(before.outputs[0], "QLinearConv") is not node:
        return None
    return (before, after) if setting(before, "group", 1) == setting(after, "group", 1) == 1 else None


def _ways(node: ir.Node) -> list[int]:
    if node.op_type != "QLinearConv" or not _neighbours(node):
        return []
    channels, depth = fixed(node, "weight").shape[:2]
    missing = -channels % CHANNEL_MULTIPLE
    return [missing] if missing and depth == 1 and setting(node, "group", 1) == channels > 1 else []


def _pad(node: ir.Node, name: str, axis: int, missing: int, value: int = 0) -> None:
    array = fixed(node, name)
    widths = [(0, missing if each == axis else 0) for each in range(array.ndim)]
    set_operand(node, name, np.pad(array, widths, constant_values=value))


def _apply(node: ir.Node, missing: int) -> None:
    before, after = _neighbours(node) or (node, node)
    for each in (before, node):
        for name, value in {"weight": 0, "weight_scale": 1, "bias": 0}.items():
            _pad(each, name, 0, missing, value)
        known = sizes(each.outputs[0])
        channels = len(fixed(each, "weight"))
        each.outputs[0].shape = ir.Shape([known[0], channels, *known[2:]]) if known else None
    node.attributes["group"] = ir.AttrInt64("group", len(fixed(node, "weight")))
    _pad(after, "weight", 1, missing)


REWRITE = at_one_node(
    "widen-depthwise", _ways, _apply, lambda missing: f"add {missing} spare channels", local=True
)
