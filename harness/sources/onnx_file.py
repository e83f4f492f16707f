"""Reads a user's ONNX file: its facts, its side files, and a version that onnxruntime can run."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import external_data_helper, version_converter

from harness import limits
from harness.errors import InputError, describe
from harness.runtimes import ort
from harness.runtimes.base import Precision
from harness.sources.facts import Facts, InputSpec
from harness.storage import check_input_file, file_hash, value_hash

Types = onnx.TensorProto
LOW_PRECISION_TYPES = (Types.FLOAT16, Types.BFLOAT16)
QUANTIZED_OPERATOR = re.compile(r"QLinear|[Qq]uantize|Integer|NBits|^QGemm|^QAttention|Bnb4|FpQ4")
ONE_FILE_BYTES = 2**31 - 2**24  # protobuf's limit, with room for the graph
IR_WITHOUT_NEW_TYPES = 10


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


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs(model.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def side_files(model: onnx.ModelProto, path: Path) -> list[Path]:
    needed: dict[Path, int] = {}
    for tensor in filter(external_data_helper.uses_external_data, _tensors(model)):
        place = external_data_helper.ExternalDataInfo(tensor)
        side = path.parent / place.location
        if Path(place.location).is_absolute() or ".." in Path(place.location).parts:
            raise InputError(f"{path} names a side file outside its folder: {place.location}")
        needed[side] = max(needed.get(side, 0), (place.offset or 0) + (place.length or 0))
    for side, size in needed.items():
        if not side.exists():
            raise InputError(f"{path} keeps its weights in {side}, which is missing")
        check_input_file(side, limits.MODEL_BYTES)
        if side.stat().st_size < size:
            raise InputError(f"{side}, which holds the weights of {path.name}, is cut off")
    return sorted(needed)


def opset(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def precision(model: onnx.ModelProto) -> Precision:
    operators = {node.op_type for graph in graphs(model.graph) for node in graph.node}
    operators |= {node.op_type for function in model.functions for node in function.node}
    halved = any(tensor.data_type in LOW_PRECISION_TYPES for tensor in _tensors(model))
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


def save(model: onnx.ModelProto, path: Path, side_file: bool = False) -> None:
    large = sum(len(tensor.raw_data) for tensor in _tensors(model)) > ONE_FILE_BYTES
    onnx.save(model, path, "protobuf", save_as_external_data=side_file or large, location=f"{path.name}.data")


def runnable(path: Path, destination: Path, oldest_opset: int = 7, always_copy: bool = False) -> Path:
    """The file itself where onnxruntime takes its versions, or else a converted copy."""
    model = read_graph(path)
    found, newest = opset(model), newest_opset(always_copy or precision(model) == "lower")
    wanted = min(max(found, oldest_opset), newest)
    known_types = all(tensor.data_type <= Types.INT4 for tensor in _tensors(model))
    lower_ir = model.ir_version > IR_WITHOUT_NEW_TYPES and known_types
    if wanted == found and not lower_ir and not always_copy:
        return path
    has_side_file = bool(side_files(model, path))
    if wanted != found:
        try:
            model = version_converter.convert_version(model, wanted)
        except Exception as error:
            raise InputError(
                f"{path} has opset {found}, and cannot be converted to opset {wanted} for "
                f"onnxruntime {onnxruntime.__version__}: {describe(error, 200)}"
            ) from None
    external_data_helper.load_external_data_for_model(model, str(path.parent))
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
    save(model, destination, has_side_file)
    return destination
