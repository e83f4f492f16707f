"""Saves a graph as a file that can be shipped."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from harness.graph.size_guard import refuse_first
from harness.sources.onnx_versions import IR_WITHOUT_NEW_TYPES, ONE_FILE_BYTES


def _part_inner_names(graph: ir.Graph) -> None:
    """NameFixPass lets a body use a name that the graph around it gives out later. onnxruntime does not."""
    taken = {value.name for node in graph.all_nodes() for value in node.outputs}
    for body in graph.subgraphs():
        outer = {value.name for node in graph.all_nodes() if node.graph is not body for value in node.outputs}
        for value in [value for node in body for value in node.outputs if value.name in outer]:
            while value.name in taken:
                value.name = f"{value.name}_inner"
            taken.add(value.name)


def save(model: ir.Model, path: Path, side_file: bool = False) -> None:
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
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value)
    ir.save(
        model,
        path,
        format="protobuf",
        external_data=f"{path.name}.data" if side_file or size > ONE_FILE_BYTES else None,
    )
