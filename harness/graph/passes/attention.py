"""Fuses attention, as PyTorch's exporter spells it, into onnxruntime's one kernel for it.

`onnxruntime.transformers` does not know this spelling. The projections stay outside, to be quantized.
"""

from typing import NamedTuple

import onnx_ir as ir

from harness.graph.edit import CONTRIB, Editor, made_by, replace, setting, sizes, sole_user
from harness.graph.operands import if_fixed, operand, operands
from harness.graph.passes import nan_guard
from harness.graph.passes.base import at_each_node, throughout

BY_HEAD, BY_HEAD_TRANSPOSED = [0, 2, 1, 3], [0, 2, 3, 1]


class Heads(NamedTuple):
    source: ir.Value  # batch × tokens × width
    number: int
    order: list[int]
    factor: float


def _dims(value: ir.Value | None) -> list[object]:
    """An unnamed free size equals no other."""
    shape = value.shape if value is not None and value.shape is not None else ()
    return [size if isinstance(size, int) or size.value is not None else object() for size in shape]


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    node = made_by(value, "Mul", "Div")
    number = if_fixed(node, "other") if node else None
    if not node or number is None or number.size != 1 or not number.all():
        return value, 1.0
    source, factor = _unscaled(operand(node))
    return source, factor * (number.item() if node.op_type == "Mul" else 1 / number.item())


def _before_swap(reshape: ir.Node) -> ir.Value | None:
    """The exporter swaps the last two of four axes by way of three."""
    swap = made_by(operand(reshape), "Transpose")
    swaps_last_two = swap and list(setting(swap, "perm", ())) == [0, 2, 1]
    merge = made_by(operand(swap), "Reshape") if swap and swaps_last_two else None
    before = _dims(operand(merge)) if merge else []
    if not merge or len(before) != 4 or _dims(merge.outputs[0])[1:] != before[2:]:
        return None
    return operand(merge) if _dims(reshape.outputs[0]) == [*before[:2], before[3], before[2]] else None


def _heads(value: ir.Value) -> Heads | None:
    order, factor = [0, 1, 2, 3], 1.0
    while True:
        value, more = _unscaled(value)
        node, factor = made_by(value, "Transpose", "Reshape"), factor * more
        if node is None:
            return None
        if node.op_type == "Transpose" and len(setting(node, "perm", ())) == 4:
            value, order = operand(node), [setting(node, "perm")[axis] for axis in order]
        elif node.op_type == "Reshape" and (before := _before_swap(node)) is not None:
            value, order = before, [[0, 1, 3, 2][axis] for axis in order]
        else:
            whole, split = _dims(operand(node)), _dims(value)
            has_ranks = node.op_type == "Reshape" and (len(whole), len(split)) == (3, 4)
            splits_width = has_ranks and whole[:2] == split[:2]
            count = sizes(value)[2] if splits_width else None
            return Heads(operand(node), count, order, factor) if count else None


def _fuse(softmax: ir.Node) -> bool:
    mix = sole_user(softmax.outputs[0], "MatMul") if softmax.op_type == "Softmax" else None
    back = sole_user(mix.outputs[0], "Transpose") if mix and operand(mix) is softmax.outputs[0] else None
    joins_heads = back and list(setting(back, "perm", ())) == BY_HEAD
    merge = sole_user(back.outputs[0], "Reshape") if back and joins_heads else None
    if not mix or not back or not merge or setting(softmax, "axis", -1) not in (-1, 3):
        return False
    masking = made_by(operand(softmax), "Add")
    scores, factor = _unscaled(operand(masking or softmax))
    mask, product = operand(masking, "other") if masking else None, made_by(scores, "MatMul")
    if not product or (mask is not None and (len(_dims(mask)) != 4 or _dims(mask)[2:] != _dims(scores)[2:])):
        return False
    query, key, value = map(_heads, [*operands(product, "input", "weight"), operand(mix, "weight")])
    if not query or not key or not value or value.factor != 1 or scores.dtype != ir.DataType.FLOAT:
        return False
    if [query.order, key.order, value.order] != [BY_HEAD, BY_HEAD_TRANSPOSED, BY_HEAD]:
        return False
    if len({(each.number, _dims(each.source)[0]) for each in (query, key, value)}) > 1:
        return False  # one is shared across heads or samples
    if _dims(merge.outputs[0]) != [*_dims(query.source)[:2], _dims(value.source)[2]]:
        return False
    sources, scale = (query.source, key.source, value.source), factor * query.factor * key.factor
    edit, inputs = Editor(merge, softmax.name), (*sources, None, None, mask)
    fused = edit.add("MultiHeadAttention", *inputs, domain=CONTRIB, num_heads=query.number, scale=scale)
    replace(merge.outputs[0], fused)
    return True


def fuse(model: ir.Model) -> ir.Model | None:
    nan_guard.drop_all(model)  # the fused kernel has no such check
    return at_each_node(_fuse)(model)


REWRITE = throughout("attention", "fuse attention into one kernel", fuse, standard=False)
