"""Pads a convolution's input channels to a multiple of 4, which the fast integer kernel needs."""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, setting, sizes
from harness.graph.operands import fixed, if_fixed, operand, set_operand
from harness.graph.passes.base import at_one_node

CHANNEL_MULTIPLE = 4


def missing_channels(convolution: ir.Node) -> int:
    weight = if_fixed(convolution, "weight")
    is_plain = setting(convolution, "group", 1) == 1
    return int(-weight.shape[1] % CHANNEL_MULTIPLE) if is_plain and weight is not None else 0


def _ways(node: ir.Node) -> list[int]:
    return [missing] if node.op_type == "QLinearConv" and (missing := missing_channels(node)) else []


def pad_input(node: ir.Node, missing: int) -> None:
    edit, weight, known = Editor(node), fixed(node, "weight"), sizes(operand(node))
    pads = np.zeros((2, weight.ndim), np.int64)
    pads[1, 1] = missing
    shape = (known[0], weight.shape[1] + missing, *known[2:]) if known else None
    set_operand(node, "input", edit.add("Pad", operand(node), pads.reshape(-1), shape=shape))
    set_operand(node, "weight", np.pad(weight, pads.T))


REWRITE = at_one_node(
    "pad-channels", _ways, pad_input, "pad the input with {} empty channels".format, local=True
)
