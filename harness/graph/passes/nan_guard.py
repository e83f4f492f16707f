"""Drops the check for NaN that PyTorch puts after attention's softmax, where no mask can cause one.

Only a row that is minus infinity throughout gives NaN, so a mask of finite values is safe.
"""

import numpy as np
import onnx_ir as ir

from harness.graph.edit import bypass, constant, made_by
from harness.graph.operands import operand, operands, optional
from harness.graph.passes.base import at_each_node, throughout


def _never_infinite(value: ir.Value | None) -> bool:
    if (array := constant(value)) is not None:
        return bool(np.isfinite(array).all())
    if node := made_by(value, "Where"):
        return all(map(_never_infinite, operands(node, "if_true", "if_false")))
    if node := made_by(value, "Add", "Mul"):
        return all(map(_never_infinite, node.inputs))
    if node := made_by(value, "Expand", "Reshape", "Slice", "Unsqueeze"):
        return _never_infinite(operand(node))
    return made_by(value, "MatMul") is not None  # the scores themselves


def _drop(guard: ir.Node) -> bool:
    test = made_by(optional(guard, "condition"), "IsNaN")
    if not test or operand(test) is not operand(guard, "if_false"):
        return False
    softmax = made_by(operand(test), "Softmax")
    is_safe = softmax is not None and _never_infinite(operand(softmax))
    return is_safe and bypass(guard.outputs[0], operand(test))


drop_all = at_each_node(_drop)
REWRITE = throughout("nan-guard", "drop the NaN check after attention that has no infinite mask", drop_all)
