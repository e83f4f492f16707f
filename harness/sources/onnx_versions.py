"""Converts a user's ONNX file to versions that onnxruntime can run."""

from collections import Counter
from pathlib import Path

import onnx
import onnxruntime
from onnx import version_converter

from harness.errors import InputError, describe
from harness.runtimes import ort
from harness.sources.onnx_file import (
    Types,
    load_side_files,
    opset,
    precision,
    read_graph,
    side_files,
    tensors,
)

ONE_FILE_BYTES = 2**31 - 2**24  # protobuf's limit, with room for the graph
IR_WITHOUT_NEW_TYPES = 10


def newest_opset(quantized: bool = True) -> int:
    """The newest that this onnxruntime runs, which it tells only by refusing the next."""
    scale = onnx.helper.make_tensor("scale", Types.FLOAT, [], [1])
    node = onnx.helper.make_node("QuantizeLinear" if quantized else "Mul", ["x", "scale"], ["y"])
    given = onnx.helper.make_tensor_value_info("x", Types.FLOAT, [1])
    graph = onnx.helper.make_graph([node], "probe", [given], [onnx.ValueInfoProto(name="y")], [scale])
    for version in range(onnx.defs.onnx_opset_version(), 13, -1):
        imports = [onnx.helper.make_opsetid("", version)]
        probe = onnx.helper.make_model(graph, opset_imports=imports, ir_version=IR_WITHOUT_NEW_TYPES)
        try:
            ort.open_session(probe.SerializeToString(), ort.session_options(1))
        except Exception:  # onnxruntime's errors have no base class of their own
            continue
        return version
    return 13


def _save(model: onnx.ModelProto, path: Path, side_file: bool = False) -> None:
    large = sum(len(tensor.raw_data) for tensor in tensors(model)) > ONE_FILE_BYTES
    onnx.save(model, path, "protobuf", save_as_external_data=side_file or large, location=f"{path.name}.data")


def runnable(path: Path, destination: Path, oldest_opset: int = 7, always_copy: bool = False) -> Path:
    """The file itself where onnxruntime takes its versions, or else a converted copy."""
    model = read_graph(path)
    found, newest = opset(model), newest_opset(always_copy or precision(model) == "lower")
    wanted = min(max(found, oldest_opset), newest)
    known_types = all(tensor.data_type <= Types.INT4 for tensor in tensors(model))
    lower_ir = model.ir_version > IR_WITHOUT_NEW_TYPES and known_types
    sides = side_files(model, path)
    is_linked = any(side.is_symlink() for side in sides)  # a graph in memory cannot follow those
    if wanted == found and not (lower_ir or always_copy or is_linked):
        return path
    if wanted != found:
        try:
            model = version_converter.convert_version(model, wanted)
        except Exception as error:
            raise InputError(
                f"{path} has opset {found}, and cannot be converted to opset {wanted} for "
                f"onnxruntime {onnxruntime.__version__}: {describe(error, 200)}"
            ) from None
    load_side_files(model, path)
    if known_types:
        model.ir_version = min(max(model.ir_version, 7), IR_WITHOUT_NEW_TYPES)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]  # or they are not constants
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    names = Counter(node.name for node in model.graph.node)
    for index, node in enumerate(model.graph.node):  # profiles and options go by these
        if not node.name or names[node.name] > 1:
            node.name = f"{node.name or node.op_type}_{index}"
    _save(model, destination, bool(sides))
    return destination
