"""Every rewrite, in the order in which they are applied."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import onnx_ir as ir

from harness.graph.tidy import tidy
from harness.rewrites import (
    attention,
    denormals,
    early_token,
    flatten_order,
    four_bit_weights,
    input_scaling,
    linear_as_convolution,
    nan_guard,
    norm_apart,
    one_at_a_time,
    pack_pixels,
    pad_channels,
    scaling_into_weights,
    transformer_fusions,
    widen_depthwise,
)  # fmt: skip

ON_FLOAT_GRAPHS = (
    denormals.REWRITE,
    scaling_into_weights.REWRITE,
    early_token.REWRITE,
    nan_guard.REWRITE,
    attention.REWRITE,
    transformer_fusions.REWRITE,
    norm_apart.REWRITE,
)
ON_INTEGER_GRAPHS = {
    module.REWRITE.name: module.REWRITE
    for module in (
        input_scaling,
        flatten_order,
        widen_depthwise,
        pack_pixels,
        pad_channels,
        linear_as_convolution,
        four_bit_weights,
        one_at_a_time,
    )
}


class Move(NamedTuple):
    rewrite: str
    node: str
    way: Any


def apply_moves(model: ir.Model, moves: Iterable[Move]) -> list[Move]:
    """Returns those that still matched when their turn came."""
    made, order = [], list(ON_INTEGER_GRAPHS)
    for move in sorted(moves, key=lambda move: order.index(move.rewrite)):
        rewrite = ON_INTEGER_GRAPHS[move.rewrite]
        node = next((node for node in model.graph if node.name == move.node), None)
        if node is not None and move.way in rewrite.ways(node):
            rewrite.apply(node, move.way)
            tidy(model)
            made.append(move)
    return made
