"""Runs a linear layer as a convolution, whose kernel reads its input in place and requantizes as it goes."""

import onnx_ir as ir

from harness.graph.edit import Editor, fixed, given, made_by, optional, replace, sizes
from harness.rewrites.base import Rewrite

IN_PLACE, STACKED = "on the feature map as it lies", "with the batch as one image"


def _packed_rows(node: ir.Node) -> ir.Value | None:
    """The layer's input before it was flattened, if that is a row of positions for each sample."""
    flatten = made_by(node.inputs[0], "Reshape")
    shape = sizes(flatten.inputs[0]) if flatten else ()
    if flatten and len(shape) == 4 and set(shape[:2]) == {1, None} and shape[2] and shape[3]:
        return given(flatten, 0) if shape[2] * shape[3] == len(fixed(node, 3)) and shape[3] % 4 == 0 else None
    return None


def _ways(node: ir.Node) -> list[str]:
    if node.op_type != "QGemm" or optional(node, 7) is None:
        return []
    inputs, outputs = fixed(node, 3).shape
    if inputs % 4 or outputs % 4 or outputs < 16:
        return []
    return [STACKED] if _packed_rows(node) is None else [IN_PLACE, STACKED]


def _apply(node: ir.Node, way: str) -> None:
    edit, (inputs, outputs) = Editor(node), fixed(node, 3).shape
    source = _packed_rows(node) if way == IN_PLACE else edit.reshape(given(node, 0), [1, 1, None, inputs])
    assert source is not None
    first, second, width, channels = sizes(source)
    weight = fixed(node, 3).T.reshape(outputs, 1, -1, channels or 1).transpose(0, 3, 1, 2)
    operands = (*node.inputs[1:3], weight, *node.inputs[4:6], *node.inputs[7:9], node.inputs[6])
    shape = [first, outputs, second, width and 1]
    result = edit.main("QLinearConv", edit.channels_first(source), *operands, shape=shape)
    replace(node.outputs[0], edit.reshape(edit.channels_last(result), [None, outputs]))


REWRITE = Rewrite("linear-as-convolution", _ways, _apply, lambda way: f"run it as a convolution, {way}")
