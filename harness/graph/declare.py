"""The shapes that an exported graph declares for its inputs and outputs."""

import numpy as np
import onnx_ir as ir

from harness.core import Arrays
from harness.core.conditions import BATCH
from harness.records import Signature


def _free(value: ir.Value, axes: list[int], names: dict[int, str]) -> None:
    """onnxruntime takes sizes of one name for equal, so each gets a name of its own."""
    sizes: list[object] = list(value.shape or ())
    for axis in axes:
        sizes[axis] = names.get(axis, f"{value.name}_size{axis}")
    value.shape = ir.Shape(sizes)  # type: ignore[arg-type]


def declare_signature(model: ir.Model, signature: Signature) -> None:
    """Exporters drop an input that is not used, and declare the example's size where they lose track."""
    graph = model.graph
    present = {value.name: value for value in graph.inputs}
    for place, tensor in enumerate(signature.inputs):
        if tensor.name not in present:
            dtype = ir.DataType.from_numpy(np.dtype(tensor.dtype))
            present[tensor.name] = ir.Value(name=tensor.name, type=ir.TensorType(dtype))
            graph.inputs.insert(place, present[tensor.name])
        present[tensor.name].shape = ir.Shape(tensor.shape)
    for value, tensor in zip(graph.outputs, signature.outputs, strict=False):
        if value.shape is None:
            value.shape = ir.Shape([None] * len(tensor.shape))
        if len(value.shape) == len(tensor.shape):
            unnamed = [axis for axis, size in enumerate(value.shape) if getattr(size, "value", 0) is None]
            fixed = [axis for axis in tensor.free_axes if isinstance(value.shape[axis], int)]
            if unnamed or fixed:
                _free(value, unnamed + fixed, {a: n for a, n in tensor.free_axes.items() if n == BATCH})


def widen_outputs(model: ir.Model, seen: Arrays) -> None:
    """Frees each declared size that a run has shown to vary."""
    for value in model.graph.outputs:
        if value.name in seen and value.shape is not None and len(value.shape) == seen[value.name].ndim:
            sizes = enumerate(zip(value.shape, seen[value.name].shape, strict=True))
            if varying := [axis for axis, (size, real) in sizes if isinstance(size, int) and size != real]:
                _free(value, varying, {})
