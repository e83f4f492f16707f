"""Folds a constant scaling of a layer's input into its weights, and a shift too where nothing is padded."""

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import made_by, sizes
from harness.graph.integer_limits import is_padded
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.operands import if_fixed, operand, optional, set_operand
from harness.graph.passes.base import throughout
from harness.graph.tidy import tidy


def _per_channel(layer: WeightedLayer, step: ir.Node) -> Array | None:
    number, rank = if_fixed(step, "other"), len(sizes(layer.source))
    if number is None or not rank or number.ndim > rank or sizes(operand(step)) != sizes(layer.source):
        return None
    shape = (1,) * (rank - number.ndim) + number.shape
    if number.size != shape[1 if layer.is_convolution else -1] or not np.isfinite(number).all():
        return None
    return np.broadcast_to(number.reshape(-1), layer.weight.shape[1] * layer.groups)


def _fold(layer: WeightedLayer) -> bool:
    step = made_by(layer.source, "Mul", "Div", "Add", "Sub")
    if step is None or len(layer.source.consumers()) > 1 or (number := _per_channel(layer, step)) is None:
        return False
    if step.op_type == "Mul" or (step.op_type == "Div" and number.all()):
        layer.weight = layer.weight * layer.per_input(number if step.op_type == "Mul" else 1 / number)
    else:
        padded = is_padded(layer.node)
        if step.op_type == "Div" or padded or not (layer.bias_node or optional(layer.node, "bias")):
            return False
        shift = (layer.weight * layer.per_input(number)).reshape(len(layer.weight), -1).sum(1)
        layer.bias = layer.bias + (shift if step.op_type == "Add" else -shift)
    set_operand(layer.node, "input", operand(step))
    layer.write_back()
    return True


def _apply(model: ir.Model) -> ir.Model | None:
    folds = 0
    while sum(map(_fold, find_layers(model))):
        tidy(model)
        folds += 1
    return model if folds else None


REWRITE = throughout("scaling-into-weights", "fold the scaling of a layer's input into its weights", _apply)
