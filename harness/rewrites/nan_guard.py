"""Drops the check for NaN that PyTorch puts after attention's softmax, where no mask can cause one.

Only a row that is minus infinity throughout gives NaN, so a mask of finite values is safe.
"""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import bypass, constant, given, made_by
from harness.rewrites.base import GraphRewrite, at_each_node


def _never_infinite(value: ir.Value | None) -> bool:
    if (array := constant(value)) is not None:
        return bool(np.isfinite(array).all())
    if node := made_by(value, "Where"):
        return all(map(_never_infinite, node.inputs[1:]))
    if node := made_by(value, "Add", "Mul"):
        return all(map(_never_infinite, node.inputs))
    if node := made_by(value, "Expand", "Reshape", "Slice", "Unsqueeze"):
        return _never_infinite(node.inputs[0])
    return made_by(value, "MatMul") is not None  # the scores themselves


def _drop(guard: ir.Node) -> bool:
    test = made_by(guard.inputs[0], "IsNaN") if guard.op_type == "Where" else None
    softmax = made_by(guard.inputs[2], "Softmax") if test and test.inputs[0] is guard.inputs[2] else None
    return (
        softmax is not None
        and _never_infinite(softmax.inputs[0])
        and bypass(guard.outputs[0], given(guard, 2))
    )


REWRITE = GraphRewrite("drop the NaN check after attention that has no infinite mask", at_each_node(_drop))
