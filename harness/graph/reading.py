"""Reads an ONNX file and its side files."""

import gc
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from harness.core import InputError, Precision, describe, limits
from harness.core.imports import without_warnings
from harness.core.storage import check_input_file

HAS_MAPS = "has_maps"  # such a model cannot be written again
MOST_KEPT_VALUES, LARGE_FILE_BYTES = 2**14, 2**24
FOUR_BIT_OPERATOR = re.compile(r"NBits|Bnb4|FpQ4")
QUANTIZED_OPERATOR = re.compile(r"QLinear|[Qq]uantize|Integer|^QGemm|^QAttention")


def _make_dense(graph: onnx.GraphProto) -> None:
    """onnx-ir would drop sparse weights."""
    for sparse in graph.sparse_initializer:
        values, places = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(sparse.dims, values.dtype)
        flat_places = places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape)
        dense.flat[flat_places] = values
        graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))


def _holds_maps(kind: onnx.TypeProto) -> bool:
    inner = kind.sequence_type.elem_type if kind.HasField("sequence_type") else kind
    return inner.HasField("map_type")


def _forget_maps(graph: onnx.GraphProto) -> bool:
    """onnx-ir has no type for them. Returns whether there were any."""
    values = [value for value in (*graph.input, *graph.output, *graph.value_info) if _holds_maps(value.type)]
    for value in values:
        value.ClearField("type")
    return bool(values)


def _without_large_weights(stored: onnx.ModelProto) -> onnx.ModelProto:
    for tensor in stored.graph.initializer:
        if math.prod(tensor.dims) > MOST_KEPT_VALUES:
            tensor.ClearField("raw_data")
    return onnx.load_from_string(stored.SerializeToString())  # protobuf frees only a whole message


def read_model(path: Path, weights: bool = True) -> ir.Model:
    """Side files are read when they are used."""
    check_input_file(path, limits.MODEL_BYTES)
    if path.stat().st_size > LARGE_FILE_BYTES:
        gc.collect()  # a graph has cycles, so earlier ones would still hold their weights
    try:
        stored = onnx.load(path, format="protobuf", load_external_data=False)
        if not stored.graph.output or not stored.opset_import:
            raise InputError(f"{path} is cut off or not an ONNX file: it has no outputs or no opset")
        _make_dense(stored.graph)
        has_maps = _forget_maps(stored.graph)
        with without_warnings():
            model = ir.from_proto(stored if weights else _without_large_weights(stored))
    except DecodeError:
        raise InputError(f"{path} is cut off, damaged or not an ONNX file") from None
    except ir.serde.SerdeError as error:
        raise InputError(f"{path} cannot be read: {describe(error, 200)}") from None
    ir.external_data.set_base_dir(model.graph, path.parent)
    model.meta[HAS_MAPS] = has_maps
    return model


read_outline = partial(read_model, weights=False)


def _tensor_attributes(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Attr]]:
    for node in model.graph.all_nodes():
        yield from ((node, each) for each in node.attributes.values() if each.type == ir.AttributeType.TENSOR)


def tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (v.const_value for v in graph.initializers.values() if v.const_value is not None)
    yield from (attribute.value for _, attribute in _tensor_attributes(model))


def _external(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor in tensors(model) if isinstance(tensor, ir.ExternalTensor)]


def side_files(model: ir.Model, path: Path) -> list[Path]:
    needed: dict[Path, int] = {}
    for tensor in _external(model):
        location = Path(tensor.location)
        if location.is_absolute() or ".." in location.parts:
            raise InputError(f"{path} names a side file outside its folder: {location}")
        side = path.parent / location
        needed[side] = max(needed.get(side, 0), (tensor.offset or 0) + (tensor.length or 0))
    # As onnxruntime has it. In the Hugging Face cache, both files are links into one other folder.
    homes = path.parent.resolve(), path.resolve().parent
    for side, size in needed.items():
        if not side.exists():
            raise InputError(f"{path} keeps its weights in {side}, which is missing")
        if not any(map(side.resolve().is_relative_to, homes)):
            raise InputError(
                f"{side} is a link out of the folder of {path.name}, which onnxruntime refuses; copy it in"
            )
        check_input_file(side, limits.MODEL_BYTES)
        if side.stat().st_size < size:
            raise InputError(f"{side}, which holds the weights of {path.name}, is cut off")
    return sorted(needed)


def load_side_files(model: ir.Model, path: Path) -> None:
    """By onnxruntime's rule for links, as in `side_files`. onnx-ir's own loader takes none."""

    def loaded(tensor: Any) -> Any:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        content = np.fromfile(tensor.path, np.uint8, tensor.nbytes, offset=tensor.offset or 0)
        stored = onnx.TensorProto(name=tensor.name, data_type=int(tensor.dtype), dims=tensor.shape.numpy())
        stored.raw_data = content.tobytes()
        return ir.from_proto(stored)

    side_files(model, path)
    ir.external_data.set_base_dir(model.graph, path.parent)
    for value in [value for graph in model.graphs() for value in graph.initializers.values()]:
        value.const_value = loaded(value.const_value)
    for node, attribute in list(_tensor_attributes(model)):
        node.attributes[attribute.name] = ir.AttrTensor(attribute.name, loaded(attribute.value))


def beside_side_files(path: Path) -> Path:
    """A link to a model has them beside itself, or else beside the model."""
    places = {tensor.location for tensor in _external(read_outline(path))}
    return path if all((path.parent / place).exists() for place in places) else path.resolve()


def opset(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", 0))


def precision(model: ir.Model) -> Precision:
    parts: list[Any] = [model.graph, *model.functions.values()]
    operators = {node.op_type for part in parts for node in part.all_nodes()}
    if any(map(FOUR_BIT_OPERATOR.search, operators)):
        return "int4"
    if any(map(QUANTIZED_OPERATOR.search, operators)):
        return "int8"
    types = {tensor.dtype for tensor in tensors(model)}
    if ir.DataType.BFLOAT16 in types:
        return "bf16"
    return "fp16" if ir.DataType.FLOAT16 in types else "fp32"
