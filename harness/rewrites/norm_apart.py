"""Keeps a residual addition and the layer norm after it as two kernels.

onnxruntime fuses them into SkipLayerNormalization, which on a CPU can take several times as long.
It does not fuse a Sum, which is the same addition by another name.
"""

import onnx_ir as ir

from harness.graph.edit import Editor, optional, replace, setting, sole_user
from harness.rewrites.base import GraphRewrite, at_each_node


def _separate(node: ir.Node) -> bool:
    if node.op_type == "Add" and sole_user(node.outputs[0], "LayerNormalization"):
        if any(value is None or value.is_initializer() for value in node.inputs):
            return False
        node.op_type = "Sum"
        return True
    if node.op_type != "SkipLayerNormalization" or any(value.uses() for value in node.outputs[1:3]):
        return False
    edit = Editor(node)
    total = edit.add("Sum", *node.inputs[:2], *filter(None, [optional(node, 4)]))
    normed = edit.main(
        "LayerNormalization", total, *node.inputs[2:4], epsilon=setting(node, "epsilon", 1e-12)
    )
    for old, new in zip(node.outputs[::3], (normed, total), strict=False):
        replace(old, new)
    return True


REWRITE = GraphRewrite("keep each layer norm apart from the addition before it", at_each_node(_separate))
