"""The layer table of an ONNX file. Runs in a worker."""

import math
from pathlib import Path
from typing import Any

import onnx

from harness.analysis.arithmetic import ActivationTally, LayerTable, border_warning
from harness.arrays import Arrays
from harness.graph import costs
from harness.graph.taps import tap
from harness.records.model import Layer
from harness.sources.onnx_file import read_graph

ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh"}
WINDOWED = ("Conv", "QLinearConv", "ConvInteger", "MaxPool", "AveragePool", "LpPool")
PLUMBING = ("QuantizeLinear", "DequantizeLinear", "Cast", "Identity", "Squeeze", "Unsqueeze", "Expand")
# Which inputs hold parameters, where the others hold statistics, scales or shapes.
PARAMETER_INPUTS = {
    "BatchNormalization": (1, 2), "QLinearConv": (3, 8), "QGemm": (3, 6), "QLinearMatMul": (3,),
    "MatMulInteger": (1,), "ConvInteger": (1,), "DequantizeLinear": (0,), "QuantizeLinear": (0,),
    "Reshape": (0,), "Resize": (), "Slice": (0,), "Clip": (), "Pad": (), "Gather": (0,), "Expand": (0,),
}  # fmt: skip


def _border_warning(node: onnx.NodeProto, name: str, shapes: dict[str, costs.Shape]) -> list[str]:
    settings, sizes = costs.attributes(node), shapes[node.input[0]][2:]
    if settings.get("auto_pad", b"").startswith(b"SAME"):
        return []
    window = settings.get("kernel_shape") or shapes[node.input[costs.WEIGHT_INPUT[node.op_type]]][2:]
    defaults = {"strides": 1, "pads": 0, "dilations": 1}
    others = (settings.get(key, [value] * len(sizes)) for key, value in defaults.items())
    return border_warning(name, sizes, shapes[node.output[0]][2:], window, *others)


def layer_table(path: Path, example: Arrays, data: Any) -> LayerTable:
    """`data` is a function that yields feeds, on which the activations are watched."""
    graph = read_graph(path).graph
    shapes, live = costs.measure_shapes(path, graph, example), costs.activations(graph)
    batch, table = len(next(iter(example.values()))), LayerTable()
    uncounted = {t.name: t for t in graph.initializer if t.dims and t.data_type not in (t.INT64, t.BOOL)}
    carried: dict[str, list[str]] = {name: [name] for name in uncounted}  # the weights behind a constant
    origins: dict[str, set[int]] = {}
    watched: dict[str, tuple[Layer, ActivationTally, bool]] = {}
    after_convolution = False
    for index, node in enumerate(graph.node):
        places = PARAMETER_INPUTS.get(node.op_type, range(len(node.input)))
        weights = [w for i, name in enumerate(node.input) if i in places for w in carried.get(name, ())]
        sources = {source for name in node.input for source in origins.get(name, ())}
        if not live.intersection(node.output) or node.op_type in PLUMBING:
            carried |= dict.fromkeys(node.output, weights)
            origins |= dict.fromkeys(node.output, sources if live.intersection(node.output) else set())
            continue
        counted = [uncounted.pop(name) for name in weights if name in uncounted]
        shape = list(shapes.get(node.output[0], ()))
        layer = Layer(
            name=node.name or f"{node.op_type}_{index}",
            kind=node.op_type,
            output_shape=shape[1:] if shape[:1] == [batch] else shape,
            parameters=sum(math.prod(tensor.dims) for tensor in counted),
            macs=costs.macs(node, shapes) // batch,
            bytes=sum(
                math.prod(t.dims) * onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize
                for t in counted
            ),
            sources=sorted(sources),
        )
        origins |= dict.fromkeys(node.output, {len(table.layers)})  # noqa: RUF024 - never changed
        table.layers.append(layer)
        after_convolution = costs.is_convolution(node.op_type) if layer.macs else after_convolution
        table.matrix_macs += 0 if costs.is_convolution(node.op_type) else layer.macs
        table.warnings += _border_warning(node, layer.name, shapes) if node.op_type in WINDOWED else []
        if node.op_type in ACTIVATIONS:
            watched[node.output[0]] = (layer, ActivationTally(ACTIVATIONS[node.op_type]), after_convolution)
    read = None
    for feed in data() if watched else ():
        read = read or tap(path, watched)
        for name, output in read(feed).items():
            watched[name][1].add(output, watched[name][2])
    for layer, tally, _ in watched.values():
        table.warnings += tally.record(layer)
    return table
