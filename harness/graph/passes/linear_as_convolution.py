"""Runs a linear layer as a convolution, whose kernel reads its input in place and requantizes as it goes."""

import onnx_ir as ir

from harness.graph.edit import Editor, made_by, replace, sizes
from harness.graph.operands import by_name, fixed, in_order, operand, optional
from harness.graph.passes.base import at_one_node

IN_PLACE, STACKED = "on the feature map as it lies", "with the batch as one image"


def _packed_rows(node: ir.Node) -> ir.Value | None:
    """The layer's input before it was flattened, if that is a row of positions for each sample."""
    flatten = made_by(operand(node), "Reshape")
    shape = sizes(operand(flatten)) if flatten else ()
    if flatten and len(shape) == 4 and set(shape[:2]) == {1, None} and shape[2] and shape[3]:
        is_whole = shape[2] * shape[3] == len(fixed(node, "weight"))
        return operand(flatten) if is_whole and shape[3] % 4 == 0 else None
    return None


def _ways(node: ir.Node) -> list[str]:
    if node.op_type != "QGemm" or not optional(node, "output_scale"):
        return []
    inputs, outputs = fixed(node, "weight").shape
    if inputs % 4 or outputs % 4 or outputs < 16:
        return []
    return [STACKED] if _packed_rows(node) is None else [IN_PLACE, STACKED]


def _apply(node: ir.Node, way: str) -> None:
    edit, (inputs, outputs) = Editor(node), fixed(node, "weight").shape
    source = _packed_rows(node) if way == IN_PLACE else edit.reshape(operand(node), [1, 1, None, inputs])
    assert source is not None
    first, second, width, channels = sizes(source)
    weight = fixed(node, "weight").T.reshape(outputs, 1, -1, channels or 1).transpose(0, 3, 1, 2)
    named = by_name(node) | {"input": edit.channels_first(source), "weight": weight}
    shape = [first, outputs, second, width and 1]
    result = edit.main("QLinearConv", *in_order("QLinearConv", named), shape=shape)
    replace(node.outputs[0], edit.reshape(edit.channels_last(result), [None, outputs]))


REWRITE = at_one_node(
    "linear-as-convolution", _ways, _apply, lambda way: f"run it as a convolution, {way}", local=True
)
