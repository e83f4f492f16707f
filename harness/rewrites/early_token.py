"""Where only one token of a sequence is used, picks it before the layers that treat each token alone."""

import onnx_ir as ir

from harness.graph.edit import Editor, constant, fixed, given, replace, setting, sizes
from harness.rewrites.base import GraphRewrite, at_each_node

ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Pow", "Erf", "Gelu", "Relu", "Tanh", "Sigmoid", "Sqrt")


def _has_tokens(value: ir.Value | None) -> bool:
    return len(sizes(value)) == 3 and sizes(value)[1] != 1


def _treats_tokens_alone(node: ir.Node) -> bool:
    if len(node.outputs) != 1 or not _has_tokens(node.outputs[0]) or node.outputs[0].is_graph_output():
        return False
    if node.op_type == "MatMul":
        return constant(node.inputs[1]) is not None and fixed(node, 1).ndim == 2
    if node.op_type not in ELEMENTWISE and not (
        node.op_type == "LayerNormalization" and setting(node, "axis", -1) in (-1, 2)
    ):
        return False
    tokens = node.outputs[0].shape[1]  # type: ignore[index]
    return all(
        value is None
        or (
            value.shape is not None
            and (
                len(value.shape) < 2
                or value.shape[-2] == 1
                or (len(value.shape) == 3 and value.shape[1] == tokens)
            )
        )
        for value in node.inputs
    )


def _move_up(pick: ir.Node) -> bool:
    index = constant(pick.inputs[1]) if pick.op_type == "Gather" and setting(pick, "axis", 0) == 1 else None
    if index is None or index.ndim or not _has_tokens(pick.inputs[0]) or pick.graph is None:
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
    replace(pick.outputs[0], Editor(pick).main("Gather", given(pick, 0), index * 0, axis=1))
    return True


REWRITE = GraphRewrite("run the last layers on the one token that is used", at_each_node(_move_up))
