"""Saves a graph as a file that can be shipped."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from harness.graph.size_guard import refuse_first
from harness.sources.onnx_versions import IR_WITHOUT_NEW_TYPES, ONE_FILE_BYTES


def save(model: ir.Model, path: Path, side_file: bool = False) -> None:
    # Exporters leave stack traces there, with the paths of the user's machine.
    common.ClearMetadataAndDocStringPass()(model)
    common.RemoveUnusedOpsetsPass()(model)
    common.NameFixPass()(model)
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
