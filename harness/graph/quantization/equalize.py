"""Evens out the channels of each layer's input, and moves the difference into the weights.

One scale serves a whole tensor, so a few large channels leave the others with no levels. Dividing a
channel by s and multiplying the weights that read it by s keeps the function.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, constant, made_by, sample_sizes, setting, sizes
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.operands import fixed, operand, optional, set_operand
from harness.graph.quantization.calibration import Statistics
from harness.graph.tidy import tidy

ELEMENTWISE = ("Relu", "LeakyRelu", "Identity")
POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
SMALLEST_SHARE = 1 / 200  # of the largest channel: the samples may never have woken a quieter one
WORTH_A_NODE = 3  # the largest channel over the typical one


@dataclass
class Group:
    """Tensors whose channels have to be scaled together, with all that writes and reads them."""

    writers: list[WeightedLayer] = field(default_factory=list)
    norms: list[ir.Node] = field(default_factory=list)
    readers: list[WeightedLayer] = field(default_factory=list)


def _passes_scale(node: ir.Node, channels: int, first_axis: bool) -> list[ir.Value | None]:
    """The tensors of a node that keeps a positive scale on each channel, or nothing."""
    ends = [optional(node, "input"), node.outputs[0]]
    if node.op_type in ELEMENTWISE or (first_axis and node.op_type in POOLS and len(node.outputs) == 1):
        return ends
    if node.op_type == "Add" and len({len(sizes(value)) for value in node.inputs}) == 1:
        widths = {sizes(x)[1 if first_axis else -1] if len(sizes(x)) > 1 else 0 for x in node.inputs}
        return [*node.inputs, node.outputs[0]] if widths == {channels} else []
    if node.op_type in ("Reshape", "Flatten") and first_axis:
        shapes = [sample_sizes(value) for value in ends]
        one_pixel = all(shape[:1] == (channels,) and np.prod(shape) == channels for shape in shapes)
        return ends if one_pixel else []
    return []


def _is_plain_norm(node: ir.Node) -> bool:
    weights = [constant(value) for value in node.inputs[1:]]
    last_axis = setting(node, "axis", -1) == -1
    are_vectors = all(weight is not None and weight.ndim == 1 for weight in weights)
    return node.op_type == "LayerNormalization" and last_axis and are_vectors


def _group(start: WeightedLayer, layers: list[WeightedLayer]) -> Group | None:
    def on_first_axis(layer: WeightedLayer) -> bool:
        return layer.is_convolution or layer.on_rows

    channels, first_axis = start.weight.shape[1] * start.groups, on_first_axis(start)
    writers = {layer.output: layer for layer in layers if on_first_axis(layer) == first_axis}
    readers = {layer.node: layer for layer in layers if on_first_axis(layer) == first_axis}
    group, tensors = Group(), [start.source]
    for tensor in tensors:  # grows as it goes
        maker = tensor.producer()
        if maker is None or tensor.is_graph_output():
            return None
        through = [user for user in tensor.consumers() if user not in readers and user.op_type != "Shape"]
        group.readers += [readers[user] for user in tensor.consumers() if user in readers]
        if tensor in writers:
            group.writers.append(writers[tensor])
        elif _is_plain_norm(maker) and (not first_axis or len(sizes(tensor)) == 2):
            group.norms.append(maker)
        else:
            through.append(maker)
        for node in through:
            if node.graph is not tensor.graph or not (linked := _passes_scale(node, channels, first_axis)):
                return None
            tensors += [value for value in dict.fromkeys(linked) if value and value not in tensors]
    return group


def _shares(values: Array, axis: int | None = None) -> Array:
    return values / np.maximum(values.max(axis, keepdims=True), 1e-30)


def _scales(readers: list[WeightedLayer], statistics: Statistics, strength: float) -> Array:
    reach = np.max([_shares(statistics[f"reach|{layer.name}"]) for layer in readers], 0)
    plain = [layer.weight for layer in readers if layer.groups == 1]  # a depthwise one has a scale of its own
    weights = [_shares(np.abs(each).reshape(*each.shape[:2], -1).max(2), 1).max(0) for each in plain]
    weight = np.max(weights, 0) if weights else np.ones_like(reach)
    reach, weight = np.maximum(reach, SMALLEST_SHARE), np.maximum(weight, SMALLEST_SHARE)
    scales = reach**strength / weight ** (1 - strength)
    return np.nan_to_num(scales / np.median(scales), nan=1).astype(np.float32)


def equalize(model: ir.Model, statistics: Statistics, strength: float) -> None:
    """At strength 1 all channels get the same range; at 0 the weights do."""
    layers, done = find_layers(model), set()
    plans = []
    for layer in layers:
        if layer.name in done:
            continue
        group = _group(layer, layers)
        flatten = made_by(layer.source, "Reshape", "Flatten")
        after_convolution = flatten and len(sizes(operand(flatten))) > 2 and layer.on_rows
        from_integers = layer.is_convolution or after_convolution
        if group is None and not from_integers:  # a multiplication of its own does it
            reach = statistics[f"reach|{layer.name}"]
            if reach.max() > WORTH_A_NODE * np.median(reach):
                sharing = [each for each in layers if each.source is layer.source]
                group = Group(readers=[each for each in sharing if not each.is_convolution])
        if group:
            done |= {reader.name for reader in group.readers}
            plans.append((group, _scales(group.readers, statistics, strength)))
    for group, scales in plans:
        _apply(group, scales)
    for layer in layers:
        layer.write_back()
    tidy(model)


def _apply(group: Group, scales: Array) -> None:
    for layer in group.readers:
        layer.weight = layer.weight * layer.per_input(scales)
    for layer in group.writers:
        layer.weight, layer.bias = layer.weight / layer.per_output(scales), layer.bias / scales
    for norm in group.norms:
        for name in ("scale", "bias"):
            if optional(norm, name):
                set_operand(norm, name, fixed(norm, name) / scales)
    if not group.writers and not group.norms:
        source = group.readers[0].source
        scaled = Editor(group.readers[0].node).add("Mul", source, 1 / scales)
        scaled.type, scaled.shape = source.type, source.shape
        for layer in group.readers:
            set_operand(layer.node, "input", scaled)
