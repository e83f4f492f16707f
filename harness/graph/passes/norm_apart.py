"""Keeps a residual addition and the layer norm after it as two kernels.

onnxruntime fuses them into SkipLayerNormalization, which on a CPU can take several times as long.
It does not fuse a Sum, which is the same addition by another name.
"""

import onnx_ir as ir

from harness.graph.edit import Editor, replace, setting, sole_user
from harness.graph.operands import operand, optional
from harness.graph.passes.base import at_each_node, throughout


def _separate(node: ir.Node) -> bool:
    if node.op_type == "Add" and sole_user(node.outputs[0], "LayerNormalization"):
        if any(value is None or value.is_initializer() for value in node.inputs):
            return False
        node.op_type = "Sum"
        return True
    if node.op_type != "SkipLayerNormalization" or any(value.uses() for value in node.outputs[1:3]):
        return False
    edit = Editor(node)
    total = edit.add("Sum", *filter(None, (optional(node, name) for name in ("input", "skip", "skip_bias"))))
    weights = operand(node, "scale"), optional(node, "bias")
    normed = edit.main("LayerNormalization", total, *weights, epsilon=setting(node, "epsilon", 1e-12))
    for old, new in zip(node.outputs[::3], (normed, total), strict=False):
        replace(old, new)
    return True


DESCRIPTION = "keep each layer norm apart from the addition before it"
REWRITE = throughout("norm-apart", DESCRIPTION, at_each_node(_separate))
