"""Writes ONNX files."""

from pathlib import Path
from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from harness.core import Arrays
from harness.core.imports import without_warnings
from harness.graph.edit import CONTRIB
from harness.graph.reading import tensors
from harness.graph.size_guard import refuse_first

ONE_FILE_BYTES = 2**31 - 2**24  # protobuf's limit, with room for the graph
IR_WITHOUT_NEW_TYPES = 10


def _part_inner_names(graph: ir.Graph) -> None:
    """NameFixPass lets a body use a name that the graph around it gives out later. onnxruntime does not."""
    taken = {value.name for node in graph.all_nodes() for value in node.outputs}
    for body in graph.subgraphs():
        outer = {value.name for node in graph.all_nodes() if node.graph is not body for value in node.outputs}
        for value in [value for node in body for value in node.outputs if value.name in outer]:
            while value.name in taken:
                value.name = f"{value.name}_inner"
            taken.add(value.name)


def write(model: ir.Model, path: Path, side_file: bool = False) -> None:
    """As it is."""
    side_file |= sum(tensor.nbytes for tensor in tensors(model)) > ONE_FILE_BYTES
    ir.save(model, path, format="protobuf", external_data=f"{path.name}.data" if side_file else None)


def save(model: ir.Model, path: Path, side_file: bool = False) -> None:
    """In a form that can be shipped."""
    # Exporters leave stack traces there, with the paths of the user's machine.
    common.ClearMetadataAndDocStringPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    common.NameFixPass()(model)
    _part_inner_names(model.graph)
    refuse_first(model.graph)
    for node in model.graph.all_nodes():
        for value in node.outputs:
            value.shape = value.shape if value.type else None  # a shape cannot be stored without a type
    model.ir_version = min(model.ir_version, IR_WITHOUT_NEW_TYPES)
    write(model, path, side_file)


def one_node_model(operator: str, feed: Arrays, weights: Arrays, opset: int = 18, **details: Any) -> bytes:
    """Its operands are those of the feed, and then the weights."""
    inputs = [ir.val(name, ir.DataType.from_numpy(a.dtype), a.shape) for name, a in feed.items()]
    constants = [ir.val(name, const_value=ir.tensor(a, name=name)) for name, a in weights.items()]
    node = ir.node(operator, [*inputs, *constants], **details)
    imports = {"": opset, CONTRIB: 1}
    graph = ir.Graph(inputs, node.outputs, nodes=[node], initializers=constants, opset_imports=imports)
    return serialized(ir.Model(graph, ir_version=IR_WITHOUT_NEW_TYPES))


def serialized(model: ir.Model) -> bytes:
    """For a small graph that is run once. onnxruntime infers the types that it lacks."""
    model.graph.name = "small"
    common.NameFixPass()(model)
    with without_warnings():
        return ir.to_proto(model).SerializeToString()
