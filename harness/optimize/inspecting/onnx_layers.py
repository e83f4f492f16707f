"""The layer table of an ONNX file. Runs in a worker."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.core import Arrays
from harness.graph import costs
from harness.graph.edit import setting
from harness.graph.intermediate import intermediate_outputs
from harness.graph.operands import operand, optional
from harness.graph.reading import read_outline
from harness.optimize.inspecting.arithmetic import ActivationTally, LayerTable, border_warning
from harness.records import Layer

ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "Tanh": "tanh"}
WINDOWED = ("Conv", "QLinearConv", "ConvInteger", "MaxPool", "AveragePool", "LpPool")
PLUMBING = ("QuantizeLinear", "DequantizeLinear", "Cast", "Identity", "Squeeze", "Unsqueeze", "Expand")
INTEGER_LAYERS = ("QLinearConv", "QGemm", "QLinearMatMul", "MatMulInteger", "ConvInteger")
MOVERS = ("DequantizeLinear", "QuantizeLinear", "Reshape", "Slice", "Gather", "Expand")
# Which operands hold parameters, where the others hold statistics, scales or shapes.
PARAMETERS: dict[str, tuple[str, ...]] = dict.fromkeys(("Resize", "Clip", "Pad"), ())
PARAMETERS["BatchNormalization"] = ("scale", "bias")
PARAMETERS |= dict.fromkeys(INTEGER_LAYERS, ("weight", "bias")) | dict.fromkeys(MOVERS, ("input",))


def _border_warning(node: ir.Node, name: str, shapes: costs.Shapes) -> list[str]:
    if node.op_type not in WINDOWED or setting(node, "auto_pad", "").startswith("SAME"):
        return []
    sizes = shapes[operand(node)][2:]
    window = setting(node, "kernel_shape") or shapes[operand(node, "weight")][2:]
    defaults = {"strides": 1, "pads": 0, "dilations": 1}
    others = (setting(node, key, [value] * len(sizes)) for key, value in defaults.items())
    return border_warning(name, sizes, shapes[node.outputs[0]][2:], window, *others)


def _parameter_inputs(node: ir.Node) -> Sequence[ir.Value | None]:
    if node.op_type in PARAMETERS:
        return [optional(node, name) for name in PARAMETERS[node.op_type]]
    return node.inputs


def layer_table(path: Path, example: Arrays, batch: int, feeds: Callable[[], Iterable[Arrays]]) -> LayerTable:
    """The activations are watched on `feeds`."""
    graph = read_outline(path).graph
    shapes, live = costs.measure_shapes(path, graph, example), costs.activations(graph)
    table = LayerTable()
    stored = [(value, value.const_value) for value in graph.initializers.values() if value.const_value]
    uncounted = {value: t for value, t in stored if len(t.shape) and t.dtype.name not in ("INT64", "BOOL")}
    carried: dict[Any, list[ir.Value]] = {v: [v] for v in uncounted}  # the weights behind a constant
    origins: dict[Any, set[int]] = {}
    watched: dict[str, tuple[Layer, ActivationTally, bool]] = {}
    after_convolution = False
    for index, node in enumerate(graph):
        weights = [weight for value in _parameter_inputs(node) for weight in carried.get(value, ())]
        sources = {source for value in node.inputs for source in origins.get(value, ())}
        if not live.intersection(node.outputs) or node.op_type in PLUMBING:
            carried |= dict.fromkeys(node.outputs, weights)
            origins |= dict.fromkeys(node.outputs, sources if live.intersection(node.outputs) else set())
            continue
        counted = [uncounted.pop(value) for value in weights if value in uncounted]
        shape = list(shapes.get(node.outputs[0], ()))
        layer = Layer(
            name=node.name or f"{node.op_type}_{index}",
            kind=node.op_type,
            output_shape=shape[1:] if shape[:1] == [batch] else shape,
            parameters=sum(tensor.size for tensor in counted),
            macs=costs.macs(node, shapes) // batch,
            bytes=sum(tensor.nbytes for tensor in counted),
            sources=sorted(sources),
        )
        origins |= {value: {len(table.layers)} for value in node.outputs}
        table.layers.append(layer)
        after_convolution = costs.is_convolution(node.op_type) if layer.macs else after_convolution
        table.matrix_macs += 0 if costs.is_convolution(node.op_type) else layer.macs
        table.warnings += _border_warning(node, layer.name, shapes)
        if node.op_type in ACTIVATIONS:
            tally = ActivationTally(ACTIVATIONS[node.op_type])
            watched[str(node.outputs[0].name)] = layer, tally, after_convolution
    if watched:
        reader = functools.cache(lambda: intermediate_outputs(path, watched))
        for feed in feeds():
            for name, output in reader()(feed).items():
                watched[name][1].add(output, watched[name][2])
    for layer, tally, _ in watched.values():
        table.warnings += tally.record(layer)
    return table
