"""Lets a linear layer read a feature map channels last, as integer convolutions leave it."""

import math

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, fixed, given, made_by, sample_sizes
from harness.rewrites.base import Rewrite


def _ways(node: ir.Node) -> list[bool]:
    flatten = made_by(node.inputs[0], "Reshape", "Flatten") if node.op_type == "QGemm" else None
    shape = sample_sizes(flatten.inputs[0]) if flatten else ()
    return [True] if len(shape) > 1 and math.prod(shape) == len(fixed(node, 3)) else []


def _apply(node: ir.Node, _: object) -> None:
    edit, weight = Editor(node), fixed(node, 3)
    features = given(given(node, 0).producer(), 0)  # type: ignore[arg-type]
    by_pixel = np.moveaxis(weight.reshape(*sample_sizes(features), -1), 0, -2).reshape(weight.shape)
    node.replace_input_with(0, edit.reshape(edit.channels_last(features), [None, len(weight)]))
    node.replace_input_with(3, edit.weight(by_pixel))


REWRITE = Rewrite("flatten-order", _ways, _apply, lambda _: "fold the last transpose into the weights")
