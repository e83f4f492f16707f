"""Pads a convolution's input channels to a multiple of 4, which the fast integer kernel needs."""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, fixed, setting, sizes
from harness.rewrites.base import Rewrite

CHANNEL_MULTIPLE = 4


def _ways(node: ir.Node) -> list[int]:
    if node.op_type != "QLinearConv" or setting(node, "group", 1) != 1:
        return []
    missing = -fixed(node, 3).shape[1] % CHANNEL_MULTIPLE
    return [missing] if missing else []


def _apply(node: ir.Node, missing: int) -> None:
    edit, weight, known = Editor(node), fixed(node, 3), sizes(node.inputs[0])
    pads = np.zeros((2, weight.ndim), np.int64)
    pads[1, 1] = missing
    shape = (known[0], weight.shape[1] + missing, *known[2:]) if known else None
    node.replace_input_with(0, edit.add("Pad", node.inputs[0], pads.reshape(-1), shape=shape))
    node.replace_input_with(3, edit.weight(np.pad(weight, pads.T)))


REWRITE = Rewrite(
    "pad-channels", _ways, _apply, lambda missing: f"pad the input with {missing} empty channels"
)
