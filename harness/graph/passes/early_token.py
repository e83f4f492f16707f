"""Where only one token of a sequence is used, picks it before the layers that treat each token alone."""

import onnx_ir as ir

from harness.graph.edit import Editor, replace, setting, sizes
from harness.graph.operands import if_fixed, operand
from harness.graph.passes.base import at_each_node, throughout

ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Pow", "Erf", "Gelu", "Relu", "Tanh", "Sigmoid", "Sqrt")


def _has_tokens(value: ir.Value | None) -> bool:
    return len(sizes(value)) == 3 and sizes(value)[1] != 1


def _treats_tokens_alone(node: ir.Node) -> bool:
    if len(node.outputs) != 1 or not _has_tokens(node.outputs[0]) or node.outputs[0].is_graph_output():
        return False
    if node.op_type == "MatMul":
        return (weight := if_fixed(node, "weight")) is not None and weight.ndim == 2
    is_norm = node.op_type == "LayerNormalization" and setting(node, "axis", -1) in (-1, 2)
    tokens = node.outputs[0].shape[1]  # type: ignore[index]

    def lines_up(shape: ir.Shape | None) -> bool:
        if shape is None:
            return False
        return len(shape) < 2 or shape[-2] == 1 or (len(shape) == 3 and shape[1] == tokens)

    return (node.op_type in ELEMENTWISE or is_norm) and all(lines_up(v.shape) for v in node.inputs if v)


def _move_up(pick: ir.Node) -> bool:
    index = if_fixed(pick, "indices") if setting(pick, "axis", 0) == 1 else None
    if index is None or index.ndim or not _has_tokens(operand(pick)) or pick.graph is None:
        return False
    region = {pick}
    for node in reversed(pick.graph):
        users = node.outputs[0].consumers()
        if users and region.issuperset(users) and _treats_tokens_alone(node):
            region.add(node)
    if not any(node.op_type == "MatMul" for node in region):
        return False
    for node in [node for node in pick.graph if node in region and node is not pick]:
        for place, value in enumerate(node.inputs):
            if value is not None and _has_tokens(value) and value.producer() not in region:
                batch, _, width = sizes(value)
                picked = Editor(node).add("Gather", value, index.reshape(1), axis=1, shape=[batch, 1, width])
                picked.type = value.type
                node.replace_input_with(place, picked)
        batch, _, width = sizes(node.outputs[0])
        node.outputs[0].shape = ir.Shape([batch, 1, width])
    replace(pick.outputs[0], Editor(pick).main("Gather", operand(pick), index * 0, axis=1))
    return True


DESCRIPTION = "run the last layers on the one token that is used"
REWRITE = throughout("early-token", DESCRIPTION, at_each_node(_move_up))
