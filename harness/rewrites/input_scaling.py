"""Folds (x - mean) / std, and any such chain, into the scale and zero point of the quantizer after it.

The zero point is a whole number, so values can shift by up to half a level.
"""

import numpy as np
import onnx_ir as ir

from harness.arrays import Array
from harness.graph.edit import Editor, constant, fixed, given, made_by, replace, sizes
from harness.rewrites.base import Rewrite

MOST_WIDENING = 1.3


def _chain(value: ir.Value) -> tuple[ir.Value, Array, Array] | None:
    """A source, with a factor and an offset for each channel: value = source × factor + offset."""
    source, factor, offset, rank = value, np.ones(1), np.zeros(1), len(sizes(value))
    while (node := made_by(source, "Add", "Sub", "Mul", "Div")) and rank > 1:
        operand = constant(node.inputs[1])
        if operand is None or operand.ndim > rank or sizes(node.inputs[0]) != sizes(value):
            break
        shape = (1,) * (rank - operand.ndim) + operand.shape
        # On the last axis, onnxruntime would quantize one value at a time.
        if operand.size != shape[1] or (operand.size > 1 and rank == 2):
            break
        operand = operand.reshape(-1).astype(np.float64)
        if node.op_type in ("Add", "Sub"):
            offset = offset + factor * (operand if node.op_type == "Add" else -operand)
        elif (operand > 0).all():
            factor = factor * (operand if node.op_type == "Mul" else 1 / operand)
        else:
            break
        source = given(node, 0)
    factor, offset = np.broadcast_arrays(factor, offset)
    return None if source is value else (source, factor, offset)


def make_room(value: ir.Value, ends: Array) -> Array:
    """A range that holds the source's zero too, where that costs little. The fold needs it."""
    if not (chain := _chain(value)):
        return ends
    wider = np.array([min(ends[0], chain[2].min()), max(ends[1], chain[2].max())], np.float32)
    return wider if np.ptp(wider) <= MOST_WIDENING * np.ptp(ends) else ends


def _folded(node: ir.Node) -> tuple[ir.Value, Array, Array] | None:
    if node.op_type != "QuantizeLinear" or not (chain := _chain(given(node, 0))) or fixed(node, 1).ndim:
        return None
    source, factor, offset = chain
    zeros = np.rint(fixed(node, 2) + offset / fixed(node, 1))
    if zeros.min() < 0 or zeros.max() > 255:
        return None
    shape = zeros.shape if zeros.size > 1 else ()
    return (
        source,
        (fixed(node, 1) / factor).astype(np.float32).reshape(shape),
        zeros.astype(np.uint8).reshape(shape),
    )


def _apply(node: ir.Node, _: object) -> None:
    replace(node.outputs[0], Editor(node).main("QuantizeLinear", *(_folded(node) or ()), axis=1))


REWRITE = Rewrite(
    "input-scaling",
    lambda node: [True] if _folded(node) else [],
    _apply,
    lambda _: "fold the input's scaling into its quantizer",
    exact=False,
)
