"""Folds (x - mean) / std, and any such chain, into the scale and zero point of the quantizer after it.

The zero point is a whole number, so values can shift by up to half a level.
"""

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, made_by, replace, sizes
from harness.graph.operands import fixed, if_fixed, operand
from harness.graph.passes.base import at_one_node

MOST_WIDENING = 1.3


def _chain(value: ir.Value) -> tuple[ir.Value, Array, Array] | None:
    """A source, with a factor and an offset for each channel: value = source × factor + offset."""
    source, factor, offset, rank = value, np.ones(1), np.zeros(1), len(sizes(value))
    while (node := made_by(source, "Add", "Sub", "Mul", "Div")) and rank > 1:
        number = if_fixed(node, "other")
        if number is None or number.ndim > rank or sizes(operand(node)) != sizes(value):
            break
        shape = (1,) * (rank - number.ndim) + number.shape
        # On the last axis, onnxruntime would quantize one value at a time.
        if number.size != shape[1] or (number.size > 1 and rank == 2):
            break
        number = number.reshape(-1).astype(np.float64)
        if node.op_type in ("Add", "Sub"):
            offset = offset + factor * (number if node.op_type == "Add" else -number)
        elif (number > 0).all():
            factor = factor * (number if node.op_type == "Mul" else 1 / number)
        else:
            break
        source = operand(node)
    factor, offset = np.broadcast_arrays(factor, offset)
    return None if source is value else (source, factor, offset)


def make_room(value: ir.Value, ends: Array) -> Array:
    """A range that holds the source's zero too, where that costs little. The fold needs it."""
    if not (chain := _chain(value)):
        return ends
    wider = np.array([min(ends[0], chain[2].min()), max(ends[1], chain[2].max())], np.float32)
    return wider if np.ptp(wider) <= MOST_WIDENING * np.ptp(ends) else ends


def _folded(node: ir.Node) -> tuple[ir.Value, Array, Array] | None:
    if node.op_type != "QuantizeLinear" or not (chain := _chain(operand(node))):
        return None
    (source, factor, offset), scale = chain, fixed(node, "scale")
    if scale.ndim:
        return None
    zeros = np.rint(fixed(node, "zero") + offset / scale)
    if zeros.min() < 0 or zeros.max() > 255:
        return None
    shape = zeros.shape if zeros.size > 1 else ()
    return source, (scale / factor).astype(np.float32).reshape(shape), zeros.astype(np.uint8).reshape(shape)


def _ways(node: ir.Node) -> list[bool]:
    return [True] if _folded(node) else []


def _apply(node: ir.Node, _: object) -> None:
    replace(node.outputs[0], Editor(node).main("QuantizeLinear", *(_folded(node) or ()), axis=1))


DESCRIPTION = "fold the input's scaling into its quantizer"
REWRITE = at_one_node("input-scaling", _ways, _apply, lambda _: DESCRIPTION, exact=False)
