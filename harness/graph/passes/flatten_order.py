"""Lets a linear layer read a feature map channels last, as integer convolutions leave it."""

import math

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, made_by, sample_sizes
from harness.graph.operands import fixed, operand, set_operand
from harness.graph.passes.base import at_one_node


def _ways(node: ir.Node) -> list[bool]:
    flatten = made_by(operand(node), "Reshape", "Flatten") if node.op_type == "QGemm" else None
    shape = sample_sizes(operand(flatten)) if flatten else ()
    return [True] if len(shape) > 1 and math.prod(shape) == len(fixed(node, "weight")) else []


def _apply(node: ir.Node, _: object) -> None:
    edit, weight = Editor(node), fixed(node, "weight")
    features = operand(operand(node).producer())  # type: ignore[arg-type]
    by_pixel = np.moveaxis(weight.reshape(*sample_sizes(features), -1), 0, -2).reshape(weight.shape)
    set_operand(node, "input", edit.reshape(edit.channels_last(features), [None, len(weight)]))
    set_operand(node, "weight", by_pixel)


REWRITE = at_one_node("flatten-order", _ways, _apply, lambda _: "fold the last transpose into the weights")
