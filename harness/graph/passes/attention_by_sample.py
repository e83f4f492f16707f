"""Runs attention on each sample's real tokens in turn, so that nothing is spread out again.

Attention costs the square of the length, so padding wastes most there. A sample alone also fits the cache.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from harness.graph.edit import CONTRIB, Editor, replace, settings
from harness.graph.operands import by_name, in_order, operand
from harness.graph.passes import attention, real_tokens
from harness.graph.passes.base import throughout
from harness.graph.size_guard import editor_at_end
from harness.graph.tidy import tidy

PROJECTIONS = ("input", "key", "value")
TOKEN_AXES = {"key_flags": (1,), "mask": (2, 3)}
FIRST, SECOND = np.array([0]), np.array([1])


class _Samples:
    """Where each one's tokens lie among the packed ones."""

    def __init__(self, edit: Editor, places: ir.Value, kept: ir.Value) -> None:
        lengths = edit.add("ReduceSum", kept, SECOND)
        self.ends = edit.add("CumSum", lengths, np.array(0))
        self.starts = edit.add("Sub", self.ends, lengths)
        self.count = edit.add("Gather", edit.add("Shape", kept), np.array(0))
        self.columns = edit.add("Gather", places, np.array(1), axis=1)
        self.masks: dict[ir.Value, ir.Value] = {}

    def each(
        self, edit: Editor, dtype: ir.DataType, work: Callable[[Editor, ir.Value, list[ir.Value]], ir.Value]
    ) -> ir.Value:
        """A sequence of what `work` makes from each sample's number, and its start and end."""
        sequence = ir.SequenceType(ir.TensorType(dtype))
        number, goes_on = ir.val("sample", ir.DataType.INT64, []), ir.val("goes_on", ir.DataType.BOOL, [])
        so_far = ir.Value(name="so_far", type=sequence)
        body = ir.Graph([number, goes_on, so_far], [], nodes=[], name="one_sample")
        inner = Editor(editor_at_end(body).anchor, edit.name)
        span = [inner.add("Gather", each, number) for each in (self.starts, self.ends)]
        body.outputs.append(inner.add("Identity", goes_on))
        body.outputs.append(inner.add("SequenceInsert", so_far, work(inner, number, span)))
        body.outputs[0].type, body.outputs[0].shape, body.outputs[1].type = (
            goes_on.type,
            goes_on.shape,
            sequence,
        )
        return edit.add(
            "Loop", self.count, np.array(True), edit.add("SequenceEmpty", dtype=int(dtype)), body=body
        )

    def cut(self, edit: Editor, mask: ir.Value, axes: tuple[int, ...]) -> ir.Value:
        """Each sample's part of a mask. Layers that share the mask share these."""

        def own_part(inner: Editor, number: ir.Value, span: list[ir.Value]) -> ir.Value:
            part = inner.add("Gather", mask, inner.add("Unsqueeze", number, FIRST))
            columns = inner.add("Slice", self.columns, *span)
            for axis in axes:
                part = inner.add("Gather", part, columns, axis=axis)
            return part

        if mask not in self.masks:
            self.masks[mask] = self.each(edit, mask.dtype or ir.DataType.FLOAT, own_part)
        return self.masks[mask]


def _packing(node: ir.Node) -> ir.Node | None:
    """The node that packs this attention's output, where its inputs were packed too."""
    if node.op_type != "MultiHeadAttention" or len(node.outputs) > 1 or len(node.inputs) > 6:
        return None
    are_spread = all(real_tokens.packed(operand(node, name)) for name in PROJECTIONS)
    return next(filter(real_tokens.is_packing, node.outputs[0].consumers()), None) if are_spread else None


def _loop(node: ir.Node, packing: ir.Node, samples: _Samples) -> None:
    edit, named = Editor(packing, node.name), by_name(node)
    packed = {name: edit.add("Unsqueeze", real_tokens.packed(named[name]), FIRST) for name in PROJECTIONS}
    masks = {name: samples.cut(edit, named[name], axes) for name, axes in TOKEN_AXES.items() if name in named}

    def attend(inner: Editor, number: ir.Value, span: list[ir.Value]) -> ir.Value:
        own = {name: inner.add("Slice", value, *span, SECOND) for name, value in packed.items()}
        own |= {name: inner.add("SequenceAt", parts, number) for name, parts in masks.items()}
        return inner.main(
            node.op_type, *in_order(node.op_type, named | own), domain=CONTRIB, **settings(node)
        )

    joined = edit.add("ConcatFromSequence", samples.each(edit, ir.DataType.FLOAT, attend), axis=1)
    replace(packing.outputs[0], edit.add("Squeeze", joined, FIRST))


def _apply(model: ir.Model) -> ir.Model | None:
    samples = None
    for node in list(model.graph):
        if packing := _packing(node):
            places = operand(packing, "other")
            samples = samples or _Samples(
                Editor(packing, real_tokens.LAYER), places, real_tokens.kept_of(places)
            )
            _loop(node, packing, samples)
    tidy(model)
    return model if samples else None


DESCRIPTION = "do no work on padding, with attention on one sample at a time"
NEEDS = (real_tokens.REWRITE.name, attention.REWRITE.name)
REWRITE = throughout("attention-by-sample", DESCRIPTION, _apply, standard=False, needs=NEEDS)
