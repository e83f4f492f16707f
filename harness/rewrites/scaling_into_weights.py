"""Folds a constant scaling of a layer's input into its weights, and a shift too where nothing is padded."""

import numpy as np
import onnx_ir as ir

from harness.arrays import Array
from harness.graph.edit import constant, made_by, optional, setting, sizes
from harness.graph.tidy import tidy
from harness.quantize.layers import Layer, find_layers
from harness.rewrites.base import GraphRewrite


def _per_channel(layer: Layer, step: ir.Node) -> Array | None:
    operand, rank = constant(step.inputs[1]), len(sizes(layer.source))
    if operand is None or not rank or operand.ndim > rank or sizes(step.inputs[0]) != sizes(layer.source):
        return None
    shape = (1,) * (rank - operand.ndim) + operand.shape
    if operand.size != shape[1 if layer.is_convolution else -1] or not np.isfinite(operand).all():
        return None
    return np.broadcast_to(operand.reshape(-1), layer.weight.shape[1] * layer.groups)


def _fold(layer: Layer) -> bool:
    step = made_by(layer.source, "Mul", "Div", "Add", "Sub")
    if step is None or len(layer.source.consumers()) > 1 or (operand := _per_channel(layer, step)) is None:
        return False
    if step.op_type == "Mul" or (step.op_type == "Div" and operand.all()):
        layer.weight = layer.weight * layer.per_input(operand if step.op_type == "Mul" else 1 / operand)
    else:
        padded = any(setting(layer.node, "pads", [0])) or setting(layer.node, "auto_pad", "").startswith(
            "SAME"
        )
        if step.op_type == "Div" or padded or (layer.bias_node is None and optional(layer.node, 2) is None):
            return False
        shift = (layer.weight * layer.per_input(operand)).reshape(len(layer.weight), -1).sum(1)
        layer.bias = layer.bias + (shift if step.op_type == "Add" else -shift)
    layer.node.replace_input_with(0, step.inputs[0])
    layer.write_back()
    return True


def _apply(model: ir.Model) -> ir.Model | None:
    folds = 0
    while sum(map(_fold, find_layers(model))):
        tidy(model)
        folds += 1
    return model if folds else None


REWRITE = GraphRewrite("fold the scaling of a layer's input into its weights", _apply)
