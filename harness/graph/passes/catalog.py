"""Every rewrite, in the order in which they are applied."""

from collections.abc import Iterable

import onnx_ir as ir

from harness.graph.passes import (
    attention,
    attention_by_sample,
    denormals,
    early_token,
    flatten_order,
    four_bit_weights,
    gelu,
    hard_sigmoid,
    input_scaling,
    linear_as_convolution,
    nan_guard,
    norm_apart,
    one_at_a_time,
    pack_pixels,
    pad_channels,
    real_tokens,
    scaling_into_weights,
    spread_gate,
    transformer_fusions,
    widen_depthwise,
)
from harness.graph.passes.base import Move

ON_FLOAT_GRAPHS = [
    module.REWRITE
    for module in (denormals, hard_sigmoid, scaling_into_weights, early_token, nan_guard, transformer_fusions)
]
# These come after quantizing, so that one calibration serves every batch size and runtime.
ON_ANY_GRAPH = [
    module.REWRITE for module in (spread_gate, norm_apart, gelu, real_tokens, attention, attention_by_sample)
]
ON_INTEGER_GRAPHS = [
    module.REWRITE
    for module in (
        input_scaling, flatten_order, widen_depthwise, pack_pixels, pad_channels, linear_as_convolution,
        four_bit_weights, one_at_a_time,
    )
]  # fmt: skip
REWRITES = {rewrite.name: rewrite for rewrite in ON_FLOAT_GRAPHS + ON_ANY_GRAPH + ON_INTEGER_GRAPHS}


def turn_of(rewrite: str) -> int:
    return list(REWRITES).index(rewrite)


def apply_moves(model: ir.Model, moves: Iterable[Move]) -> ir.Model:
    """One that no longer matches when its turn comes is passed over."""
    for move in sorted(moves, key=lambda move: turn_of(move.rewrite)):
        model = REWRITES[move.rewrite].run(model, move) or model
    return model
