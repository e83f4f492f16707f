"""Spreads a squeeze-excitation gate over the pixels before it multiplies them.

onnxruntime keeps float feature maps in blocks of channels, and leaves that layout and returns for a product
that broadcasts. It stays there for a nearest-neighbour resize, and for a product of equal shapes.
"""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import Editor, sample_sizes
from harness.graph.gates import gating
from harness.graph.passes.base import at_each_node, throughout

NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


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
    return True


DESCRIPTION = "spread squeeze-excitation's gates over the pixels"
REWRITE = throughout("spread-gate", DESCRIPTION, at_each_node(_spread), standard=False)
