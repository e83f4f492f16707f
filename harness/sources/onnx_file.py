"""Reads a user's ONNX file: its graph, its facts and its side files."""

import re
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from harness import limits
from harness.errors import InputError
from harness.runtimes.base import Precision
from harness.sources.facts import Facts, InputSpec
from harness.storage import check_input_file, file_hash, value_hash

Types = onnx.TensorProto
LOW_PRECISION_TYPES = (Types.FLOAT16, Types.BFLOAT16)
QUANTIZED_OPERATOR = re.compile(r"QLinear|[Qq]uantize|Integer|NBits|^QGemm|^QAttention|Bnb4|FpQ4")


def read_graph(path: Path) -> onnx.ModelProto:
    """The model, without the weights that lie in side files."""
    check_input_file(path, limits.MODEL_BYTES)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise InputError(f"{path} is cut off, damaged or not an ONNX file") from None
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is cut off or not an ONNX file: it has no outputs or no opset")
    return model


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs(model.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def side_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    needed: dict[Path, int] = {}
    for tensor in filter(external_data_helper.uses_external_data, tensors(model)):
        place = external_data_helper.ExternalDataInfo(tensor)
        side = path.parent / place.location
        if Path(place.location).is_absolute() or ".." in Path(place.location).parts:
            raise InputError(f"{path} names a side file outside its folder: {place.location}")
        needed[side] = max(needed.get(side, 0), (place.offset or 0) + (place.length or 0))
    for side, size in needed.items():
        if not side.exists():
            raise InputError(f"{path} keeps its weights in {side}, which is missing")
        # As onnxruntime has it. In the Hugging Face cache, both files are links into one other folder.
        if not any(
            side.resolve().is_relative_to(home) for home in (path.parent.resolve(), path.resolve().parent)
        ):
            raise InputError(
                f"{side} is a link out of the folder of {path.name}, which onnxruntime refuses; copy it in"
            )
        check_input_file(side, limits.MODEL_BYTES)
        if side.stat().st_size < size:
            raise InputError(f"{side}, which holds the weights of {path.name}, is cut off")
    return sorted(needed)


def load_side_files(model: onnx.ModelProto, path: Path) -> None:
    """onnx's own loader refuses the links that onnxruntime takes."""
    side_files(model, path)
    for tensor in filter(external_data_helper.uses_external_data, tensors(model)):
        place = external_data_helper.ExternalDataInfo(tensor)
        with (path.parent / place.location).open("rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length or -1)
        tensor.data_location = Types.DEFAULT
        del tensor.external_data[:]


def beside_side_files(path: Path) -> Path:
    """A link to a model has them beside itself, or else beside the model."""
    stored = filter(external_data_helper.uses_external_data, tensors(read_graph(path)))
    places = {external_data_helper.ExternalDataInfo(tensor).location for tensor in stored}
    return path if all((path.parent / place).exists() for place in places) else path.resolve()


def opset(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def precision(model: onnx.ModelProto) -> Precision:
    operators = {node.op_type for graph in graphs(model.graph) for node in graph.node}
    operators |= {node.op_type for function in model.functions for node in function.node}
    halved = any(tensor.data_type in LOW_PRECISION_TYPES for tensor in tensors(model))
    return "lower" if halved or any(map(QUANTIZED_OPERATOR.search, operators)) else "fp32"


def read_facts(path: Path) -> Facts:
    model = read_graph(path)
    files = [path, *side_files(model, path)]
    weights = {tensor.name for tensor in model.graph.initializer}
    facts = Facts([], value_hash([file_hash(file) for file in files]), sum(f.stat().st_size for f in files))
    for value in model.graph.input:
        if value.name in weights:
            continue
        tensor = value.type.tensor_type
        if not tensor.shape.dim:
            raise InputError(f"{path}: the input {value.name} has no batch axis, which the harness needs")
        batch, *sizes = (
            d.dim_value if d.dim_value > 0 else d.dim_param or f"size{i}"
            for i, d in enumerate(tensor.shape.dim)
        )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        facts.inputs.append(InputSpec(value.name, dtype, tuple(sizes)))
        facts.fixed_batch = batch if isinstance(batch, int) else facts.fixed_batch
    if not facts.inputs:
        raise InputError(f"{path} takes no input")
    facts.precision = precision(model)
    facts.takes_text = "input_ids" in {spec.name for spec in facts.inputs}
    return facts
