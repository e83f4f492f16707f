"""Spreads a squeeze-excitation gate over the pixels before it multiplies them.

onnxruntime keeps float feature maps in blocks of channels, and leaves that layout and returns for a product
that broadcasts. It stays there for a nearest-neighbour resize, and for a product of equal shapes.
"""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, made_by, sample_sizes
from harness.graph.gates import gating
from harness.graph.operands import operand, set_operand
from harness.graph.passes.base import at_each_node, throughout
from harness.graph.passes.pad_channels import missing_channels, pad_input

LONGEST_SUM = 256
NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def _pool_by_rows(features: ir.Value) -> None:
    """In that layout the pool keeps one running sum, which loses digits over a large map."""
    *_, height, width = sample_sizes(features)
    for pool in features.consumers():
        if pool.op_type == "GlobalAveragePool" and height * width > LONGEST_SUM:
            rows = Editor(pool).add("AveragePool", features, kernel_shape=[height, 1])
            set_operand(pool, "input", rows)


def _spread(node: ir.Node) -> bool:
    excited = gating(node)
    shape = sample_sizes(excited.features) if excited else ()
    if not excited or len(shape) != 3 or shape[1:] == (1, 1) or excited.opening.dtype != ir.DataType.FLOAT:
        return False
    if sample_sizes(excited.opening) != (shape[0], 1, 1):
        return False
    scales = np.array([1, 1, *shape[1:]], np.float32)
    spread = Editor(node).add("Resize", excited.opening, np.zeros(0, np.float32), scales, **NEAREST)
    spread.type, spread.shape = excited.features.type, excited.features.shape
    excited.set_opening(spread)
    _pool_by_rows(excited.features)
    if (maker := made_by(operand(excited.gate), "Conv")) and (missing := missing_channels(maker)):
        pad_input(maker, missing)  # or it would not write blocks
    return True


DESCRIPTION = "spread squeeze-excitation's gates over the pixels"
REWRITE = throughout("spread-gate", DESCRIPTION, at_each_node(_spread), standard=False)
