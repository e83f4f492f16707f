"""PyTorch's TorchScript-based ONNX exporter, for what torch.export cannot capture."""

from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from harness.core import Arrays
from harness.graph.edit import setting
from harness.graph.reading import read_model
from harness.records import Signature
from harness.runtimes.torch.loading.network import to_tensors


def _all(graph: Any, flags: Any) -> Any:
    numbers = graph.op("Cast", flags, to_i=int(ir.DataType.INT32))
    return graph.op("Cast", graph.op("ReduceMin", numbers, keepdims_i=0), to_i=int(ir.DataType.BOOL))


def _allclose(graph: Any, *arguments: Any) -> Any:
    """torch.allclose, which that exporter lacks."""
    *numbers, equal_nan = arguments
    first, second, rtol, atol = (graph.op("Cast", each, to_i=int(ir.DataType.FLOAT)) for each in numbers)
    allowed = graph.op("Add", atol, graph.op("Mul", rtol, graph.op("Abs", second)))
    near = graph.op("LessOrEqual", graph.op("Abs", graph.op("Sub", first, second)), allowed)
    near = graph.op("And", near, graph.op("Not", graph.op("IsInf", second)))
    both_nan = graph.op("And", graph.op("IsNaN", first), graph.op("IsNaN", second))
    same = graph.op("Or", graph.op("Equal", first, second), graph.op("And", both_nan, equal_nan))
    return _all(graph, graph.op("Or", near, same))


def _equal(graph: Any, first: Any, second: Any) -> Any:
    """torch.equal, which it lacks too. Shapes that do not broadcast raise an error."""
    sizes = [graph.op("Size", value) for value in (first, second)]
    return graph.op("And", _all(graph, graph.op("Equal", first, second)), graph.op("Equal", *sizes))


def _spell_out_padding(node: ir.Node) -> None:
    """onnxruntime takes no padding="same" with dilation."""
    if node.op_type == "Conv" and setting(node, "auto_pad") == "SAME_UPPER":
        sizes = zip(setting(node, "kernel_shape"), setting(node, "dilations"), strict=True)
        totals = [(size - 1) * dilation for size, dilation in sizes]
        del node.attributes["auto_pad"]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        node.attributes["pads"] = ir.AttrInt64s("pads", pads)


def export(
    module: Any, example: Arrays, signature: Signature, more_outputs: list[str], opset: int, path: Path
) -> ir.Model:
    torch.onnx.register_custom_op_symbolic("aten::equal", _equal, opset)
    torch.onnx.register_custom_op_symbolic("aten::allclose", _allclose, opset)
    torch.onnx.export(
        module,
        tuple(to_tensors(example).values()),
        str(path),
        dynamo=False,
        dynamic_axes={tensor.name: tensor.free_axes for tensor in (*signature.inputs, *signature.outputs)},
        input_names=[tensor.name for tensor in signature.inputs],
        output_names=[tensor.name for tensor in signature.outputs] + more_outputs,
        opset_version=opset,
    )
    model = read_model(path)
    for node in model.graph.all_nodes():
        _spell_out_padding(node)
    return model
