"""Runs linear layers, norms and activations on real tokens alone, and spreads them out again for the rest.

A token is real if attention lets any query see it, so the mask may have any name, type or polarity.
Each padded place then holds a copy of the token before it. Only a check on padded inputs shows
that the model does not look there.
"""

from typing import Literal

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.core import MASK_VALUE
from harness.graph.costs import activations
from harness.graph.edit import Editor, ancestors, constant, made_by, setting, sizes
from harness.graph.operands import if_fixed, operand, optional
from harness.graph.passes.base import throughout
from harness.graph.passes.early_token import ELEMENTWISE

Layout = Literal["batch first", "tokens first"]
PRODUCTS = ("MatMul", "MatMulInteger", "MatMulIntegerToFloat", "MatMulNBits")
STARTS = (*PRODUCTS, "QuantizeLinear", "DynamicQuantizeLinear")
NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", "SkipLayerNormalization")
ON_EACH_VALUE = (
    *ELEMENTWISE, "Sum", "Cast", "Neg", "Reciprocal", "Clip", "LeakyRelu", "Elu", "Softplus", "HardSigmoid",
    "HardSwish", "Swish", "FastGelu", "QuickGelu", "Identity",
)  # fmt: skip
AXES_AS_INPUT_FROM = 18
LAYER = "padding/"  # that its nodes are named after


def _from_inputs_alone(graph: ir.Graph) -> set[ir.Value]:
    """The values that follow from those of the inputs, with no layer on the way."""
    past_a_layer: set[ir.Value] = set()
    for node in graph:
        is_lookup = node.op_type == "Gather" and operand(node).is_initializer()
        is_layer = is_lookup or optional(node, "weight") is not None
        if is_layer or (node.op_type != "Shape" and past_a_layer.intersection(node.inputs)):
            past_a_layer.update(node.outputs)
    return activations(graph) - past_a_layer


def _masking(scores: ir.Value, masks: set[ir.Value]) -> tuple[ir.Node, ir.Value] | None:
    node = made_by(scores, "Add", "Where", "Mul", "Div", "Cast")
    inputs = [value for value in node.inputs if value is not None] if node else []
    for value in inputs:
        if node and value in masks and len(sizes(value)) == 4 and node.op_type in ("Add", "Where"):
            return node, value
    return next(filter(None, (_masking(value, masks) for value in inputs)), None)


def _bias(attention: ir.Node, masks: set[ir.Value]) -> ir.Value | None:
    """What its mask adds to the scores, as batch × heads × queries × keys."""
    edit, zero, hidden = Editor(attention), np.float32(0), np.float32(-MASK_VALUE)
    if attention.op_type == "MultiHeadAttention":
        flags = optional(attention, "key_flags")
        if flags not in masks or flags is None:
            return bias if (bias := optional(attention, "mask")) in masks else None
        is_real = edit.add("Cast", edit.add("Unsqueeze", flags, np.array([1, 2])), to=int(ir.DataType.BOOL))
        return edit.add("Where", is_real, zero, hidden)
    if attention.op_type != "Softmax" or not (found := _masking(operand(attention), masks)):
        return None
    node, mask = found
    if node.op_type == "Add":
        return mask
    hides_where_true = operand(node, "if_false") in activations(edit.graph)
    return edit.add("Where", mask, *((hidden, zero) if hides_where_true else (zero, hidden)))


def _highest(edit: Editor, value: ir.Value, axes: list[int], keepdims: int) -> ir.Value:
    if edit.graph.opset_imports[""] < AXES_AS_INPUT_FROM:
        return edit.add("ReduceMax", value, axes=axes, keepdims=keepdims)
    return edit.add("ReduceMax", value, np.array(axes), keepdims=keepdims)


def _kept(edit: Editor, bias: ir.Value) -> ir.Value:
    """batch × tokens, with 1 for the real ones. A sample that has none keeps all."""
    seen = _highest(edit, edit.add("Cast", bias, to=int(ir.DataType.FLOAT)), [1, 2], 0)
    least = edit.add("Sub", _highest(edit, seen, [1], 1), np.float32(MASK_VALUE / 2))
    is_real = edit.add("Cast", edit.add("GreaterOrEqual", seen, least), to=int(ir.DataType.INT64))
    # A classifier reads the first place even where it is padding.
    rest = edit.add("Slice", is_real, np.array([1]), np.array([2**62]), np.array([1]))
    return edit.add("Pad", rest, np.array([0, 1, 0, 0]), np.array(1))


class _Packer:
    def __init__(self, edit: Editor, bias: ir.Value, masks: set[ir.Value]) -> None:
        self.edit, self.masks, kept = edit, masks, _kept(edit, bias)
        self.needed_first = ancestors(kept)
        shapes = [list(value.shape or ())[:2] for value in edit.graph.inputs]
        self.dims = list(bias.shape or ())[::3]
        if not any(map(_is_named, self.dims[1:])):
            self.dims = next((shape for shape in shapes if len(shape) == 2), [])
        places = edit.add("Transpose", edit.add("NonZero", kept), perm=[1, 0])
        counts = edit.add("CumSum", edit.add("Reshape", kept, np.array([-1])), np.array(0))
        rows = edit.add("Reshape", edit.add("Sub", counts, np.array(1)), edit.add("Shape", kept))
        self.places = {
            "batch first": places,
            "tokens first": edit.add("Gather", places, np.array([1, 0]), axis=1),
        }
        self.rows = {"batch first": rows, "tokens first": edit.add("Transpose", rows, perm=[1, 0])}
        self.layouts: dict[ir.Value, Layout] = {}  # of each packed value, as it was
        self.gathered: dict[ir.Value, ir.Value] = {}
        self.shared: set[ir.Value] = set()  # the same for every token
        self.nodes: dict[ir.Node, None] = {}

    def _layout(self, value: ir.Value) -> Layout | None:
        """Where shape inference lost the names, it is taken to be the usual one."""
        if value in self.layouts or len(sizes(value)) != 3:
            return self.layouts.get(value)
        dims = list(value.shape or ())[:2]
        if all(own == wanted or not _is_named(own) for own, wanted in zip(dims, self.dims, strict=False)):
            return "batch first"
        return "tokens first" if dims == self.dims[::-1] else None

    def _is_shared(self, value: ir.Value) -> bool:
        return value in self.shared or ((array := constant(value)) is not None and array.ndim < 2)

    def take(self, node: ir.Node) -> None:
        if node in self.needed_first or not _treats_tokens_alone(node):
            return
        weight = optional(node, "weight")
        own = {
            place: value
            for place, value in enumerate(node.inputs)
            if value is not None and value is not weight and not self._is_shared(value)
        }
        if not own:
            self.shared.update(node.outputs)
        layout, *others = {self._layout(value) for value in own.values()} or {None}
        # A pooling's mask has to meet the padded places themselves.
        goes_on = self.layouts.keys() & own.values() and self.masks.isdisjoint(own.values())
        if others or not layout or not (goes_on or _starts(node)):
            return
        for place, value in own.items():
            if value not in self.layouts and value not in self.gathered:
                self.gathered[value] = Editor(node, LAYER).add("GatherND", value, self.places[layout])
            node.replace_input_with(place, self.gathered.get(value, value))
        if setting(node, "axis") == 2:
            node.attributes["axis"] = ir.AttrInt64("axis", -1)
        scales = node.outputs[1:] if node.op_type == "DynamicQuantizeLinear" else ()
        self.shared.update(scales)
        self.layouts |= {value: layout for value in node.outputs if value not in scales}
        self.nodes[node] = None

    def spread(self) -> None:
        outputs = self.edit.graph.outputs
        for value, layout in self.layouts.items():
            uses = [use for use in value.uses() if use.node not in self.nodes]
            if uses or value.is_graph_output():
                whole = self.edit.add("Gather", value, self.rows[layout])
                name, value.name = value.name, f"{value.name}_packed"
                whole.name, whole.type, whole.shape = name, value.type, value.shape
                for user, place in uses:
                    user.replace_input_with(place, whole)
                outputs[:] = [whole if each is value else each for each in outputs]
            value.shape = ir.Shape([None, sizes(value)[-1]]) if sizes(value) else None


def is_packing(node: ir.Node) -> bool:
    """Of a value that has the batch first."""
    is_own = node.op_type == "GatherND" and str(node.name).startswith(LAYER)
    return is_own and made_by(operand(node, "other"), "Transpose") is not None


def packed(value: ir.Value) -> ir.Value | None:
    """The real tokens that it was spread out from, with the batch first."""
    node = made_by(value, "Gather")
    is_own = node and str(node.name).startswith(LAYER) and made_by(operand(node, "indices"), "Reshape")
    return operand(node) if node and is_own else None


def kept_of(places: ir.Value) -> ir.Value:
    transpose = places.producer()
    assert transpose is not None
    return operand(transpose.predecessors()[0])


def _is_named(size: int | ir.SymbolicDim) -> bool:
    return isinstance(size, int) or not (size.value or "unk__").startswith("unk__")


def _starts(node: ir.Node) -> bool:
    """A linear layer, or the scaling of its input."""
    is_scaling = node.op_type == "Mul" and if_fixed(node, "other") is not None
    return node.op_type in STARTS or (is_scaling and any(map(_starts, node.successors())))


def _treats_tokens_alone(node: ir.Node) -> bool:
    if node.op_type in PRODUCTS:
        return (weight := if_fixed(node, "weight")) is not None and weight.ndim == 2
    if node.op_type == "ReduceMean":
        axes = setting(node, "axes", if_fixed(node, "axes"))
        return axes is not None and list(axes) == [-1] and bool(setting(node, "keepdims", 1))
    if node.op_type in NORMS:
        return setting(node, "axis", -1) in (-1, 2)
    return node.op_type in (*ON_EACH_VALUE, *STARTS)


def _apply(model: ir.Model) -> ir.Model | None:
    nodes, masks = list(model.graph), _from_inputs_alone(model.graph)
    for attention in nodes:
        if (bias := _bias(attention, masks)) is not None:
            packer = _Packer(Editor(attention, LAYER), bias, masks)
            for node in nodes:
                packer.take(node)
            packer.spread()
            common.TopologicalSortPass()(model)
            common.RemoveUnusedNodesPass()(model)
            return model if packer.nodes else None
    return None


REWRITE = throughout("real-tokens", "do no work on padding, outside attention", _apply)
