"""Evens out the channels of each layer's input, and moves the difference into the weights.

One scale serves a whole tensor, so a few large channels leave the others with no levels. Dividing a
channel by s and multiplying the weights that read it by s keeps the function.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from harness.arrays import Array
from harness.graph.edit import Editor, constant, fixed, made_by, optional, sample_sizes, setting, sizes
from harness.graph.tidy import tidy
from harness.quantize.calibration import Statistics
from harness.quantize.layers import Layer, find_layers

ELEMENTWISE = ("Relu", "LeakyRelu", "Identity")
POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
SMALLEST_SHARE = 1 / 200  # of the largest channel: the samples may never have woken a quieter one
WORTH_A_NODE = 3  # the largest channel over the typical one


@dataclass
class Group:
    """Tensors whose channels have to be scaled together, with all that writes and reads them."""

    writers: list[Layer] = field(default_factory=list)
    norms: list[ir.Node] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)


def _passes_scale(node: ir.Node, channels: int, first_axis: bool) -> list[ir.Value | None]:
    """The tensors of a node that keeps a positive scale on each channel, or nothing."""
    ends = [node.inputs[0], node.outputs[0]] if node.inputs else []
    if node.op_type in ELEMENTWISE or (first_axis and node.op_type in POOLS and len(node.outputs) == 1):
        return ends
    if node.op_type == "Add" and len({len(sizes(value)) for value in node.inputs}) == 1:
        widths = {
            sizes(value)[1 if first_axis else -1] if len(sizes(value)) > 1 else 0 for value in node.inputs
        }
        return [*node.inputs, node.outputs[0]] if widths == {channels} else []
    if node.op_type in ("Reshape", "Flatten") and first_axis:
        shapes = [sample_sizes(value) for value in ends]
        return (
            ends if all(shape[:1] == (channels,) and np.prod(shape) == channels for shape in shapes) else []
        )
    return []


def _is_plain_norm(node: ir.Node) -> bool:
    weights = [constant(value) for value in node.inputs[1:]]
    last_axis = setting(node, "axis", -1) == -1
    return (
        node.op_type == "LayerNormalization"
        and last_axis
        and all(w is not None and w.ndim == 1 for w in weights)
    )


def _group(start: Layer, layers: list[Layer]) -> Group | None:
    def on_first_axis(layer: Layer) -> bool:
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
            tensors += [
                value for value in dict.fromkeys(linked) if value is not None and value not in tensors
            ]
    return group


def _shares(values: Array, axis: int | None = None) -> Array:
    return values / np.maximum(values.max(axis, keepdims=True), 1e-30)


def _scales(readers: list[Layer], statistics: Statistics, strength: float) -> Array:
    reach = np.max([_shares(statistics[f"reach|{layer.name}"]) for layer in readers], 0)
    weights = [
        _shares(np.abs(layer.weight).reshape(*layer.weight.shape[:2], -1).max(2), 1).max(0)
        for layer in readers
        if layer.groups == 1  # a depthwise filter has a scale of its own
    ]
    weight = np.max(weights, 0) if weights else np.ones_like(reach)
    scales = np.maximum(reach, SMALLEST_SHARE) ** strength / np.maximum(weight, SMALLEST_SHARE) ** (
        1 - strength
    )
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
        from_integers = layer.is_convolution or (
            flatten and len(sizes(flatten.inputs[0])) > 2 and layer.on_rows
        )
        if group is None and not from_integers:  # a multiplication of its own does it
            reach = statistics[f"reach|{layer.name}"]
            if reach.max() > WORTH_A_NODE * np.median(reach):
                group = Group(
                    readers=[
                        each for each in layers if each.source is layer.source and not each.is_convolution
                    ]
                )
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
        for index in (1, 2):
            if optional(norm, index) is not None:
                norm.replace_input_with(index, Editor(norm).weight(fixed(norm, index) / scales))
    if not group.writers and not group.norms:
        source = group.readers[0].source
        scaled = Editor(group.readers[0].node).add("Mul", source, 1 / scales, shape=sizes(source) or None)
        scaled.type = source.type
        for layer in group.readers:
            layer.node.replace_input_with(0, scaled)
