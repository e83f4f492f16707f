"""Fuses attention, as PyTorch's exporter spells it, into onnxruntime's one kernel for it.

`onnxruntime.transformers` does not know this spelling. The projections stay outside, to be quantized.
"""

from typing import NamedTuple

import onnx_ir as ir

from harness.graph.edit import CONTRIB, Editor, constant, given, made_by, replace, setting, sizes, sole_user
from harness.rewrites import nan_guard
from harness.rewrites.base import GraphRewrite, at_each_node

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
    number = constant(node.inputs[1]) if node else None
    if not node or number is None or number.size != 1 or not number.all():
        return value, 1.0
    source, factor = _unscaled(given(node, 0))
    return source, factor * (number.item() if node.op_type == "Mul" else 1 / number.item())


def _before_swap(reshape: ir.Node) -> ir.Value | None:
    """The exporter swaps the last two of four axes by way of three."""
    swap = made_by(reshape.inputs[0], "Transpose")
    merge = (
        made_by(swap.inputs[0], "Reshape") if swap and list(setting(swap, "perm", ())) == [0, 2, 1] else None
    )
    before = _dims(merge.inputs[0]) if merge else []
    if not merge or len(before) != 4 or _dims(merge.outputs[0])[1:] != before[2:]:
        return None
    return merge.inputs[0] if _dims(reshape.outputs[0]) == [*before[:2], before[3], before[2]] else None


def _heads(value: ir.Value) -> Heads | None:
    order, factor = [0, 1, 2, 3], 1.0
    while True:
        value, more = _unscaled(value)
        node, factor = made_by(value, "Transpose", "Reshape"), factor * more
        if node is None:
            return None
        if node.op_type == "Transpose" and len(setting(node, "perm", ())) == 4:
            value, order = given(node, 0), [setting(node, "perm")[axis] for axis in order]
        elif node.op_type == "Reshape" and (before := _before_swap(node)) is not None:
            value, order = before, [[0, 1, 3, 2][axis] for axis in order]
        else:
            whole, split = _dims(node.inputs[0]), _dims(value)
            splits_width = (
                node.op_type == "Reshape" and (len(whole), len(split)) == (3, 4) and whole[:2] == split[:2]
            )
            count = sizes(value)[2] if splits_width else None
            return Heads(given(node, 0), count, order, factor) if count else None


def _fuse(softmax: ir.Node) -> bool:
    mix = sole_user(softmax.outputs[0], "MatMul") if softmax.op_type == "Softmax" else None
    back = sole_user(mix.outputs[0], "Transpose") if mix and mix.inputs[0] is softmax.outputs[0] else None
    merge = (
        sole_user(back.outputs[0], "Reshape") if back and list(setting(back, "perm", ())) == BY_HEAD else None
    )
    if not mix or not back or not merge or setting(softmax, "axis", -1) not in (-1, 3):
        return False
    masking = made_by(softmax.inputs[0], "Add")
    scores, factor = _unscaled(given(masking or softmax, 0))
    mask, product = masking.inputs[1] if masking else None, made_by(scores, "MatMul")
    if not product or (mask is not None and (len(_dims(mask)) != 4 or _dims(mask)[2:] != _dims(scores)[2:])):
        return False
    query, key, value = (_heads(each) for each in (given(product, 0), given(product, 1), given(mix, 1)))
    if not query or not key or not value or value.factor != 1 or scores.dtype != ir.DataType.FLOAT:
        return False
    if [query.order, key.order, value.order] != [BY_HEAD, BY_HEAD_TRANSPOSED, BY_HEAD]:
        return False
    if (
        len({(each.number, _dims(each.source)[0]) for each in (query, key, value)}) > 1
    ):  # shared across heads or samples
        return False
    if _dims(merge.outputs[0]) != [*_dims(query.source)[:2], _dims(value.source)[2]]:
        return False
    sources, scale = (query.source, key.source, value.source), factor * query.factor * key.factor
    fused = Editor(merge, softmax.name).add(
        "MultiHeadAttention", *sources, None, None, mask, domain=CONTRIB, num_heads=query.number, scale=scale
    )
    replace(merge.outputs[0], fused)
    return True


def _apply(model: ir.Model) -> ir.Model | None:
    nan_guard.REWRITE.apply(model)  # the fused kernel has no such check
    return at_each_node(_fuse)(model)


REWRITE = GraphRewrite("fuse attention into one kernel", _apply, standard=False)
