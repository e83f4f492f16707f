"""Evens out the channels of each layer's input, and moves the difference into the weights.

One scale serves a whole tensor, so a few large channels leave the others with no levels. Dividing a
channel by s and multiplying the weights that read it by s keeps the function. SiLU and hard swish
let s through if their gate still reads the unscaled value.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, made_by, replace, sizes
from harness.graph.gates import for_channels, gating, opening_at
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.operands import fixed, operand, optional, set_operand
from harness.graph.quantization.calibration import Statistics
from harness.graph.quantization.channel_groups import Group, find_group
from harness.graph.tidy import tidy

SMALLEST_SHARE = 1 / 200  # of the largest channel: the samples may never have woken a quieter one
WORTH_A_NODE = 3  # the largest channel over the typical one
BOUND_BY_THEIR_GATE = 0.75  # of the channels. A gate's error is the same at every pixel, so it costs more


class Equalization(NamedTuple):
    strength: float  # at 1 all channels get the same range; at 0 the weights do
    through_activations: bool = False  # SiLU, hard swish and ReLU6


def _shares(values: Array, axis: int | None = None) -> Array:
    return values / np.maximum(values.max(axis, keepdims=True), 1e-30)


def _balanced(reaches: list[Array], readers: list[WeightedLayer], strength: float) -> Array:
    scales = np.maximum(np.max([_shares(reach) for reach in reaches], 0), SMALLEST_SHARE)
    plain = [layer.weight for layer in readers if layer.groups == 1]  # a depthwise one has a scale of its own
    if weights := [_shares(np.abs(each).reshape(*each.shape[:2], -1).max(2), 1).max(0) for each in plain]:
        scales = scales**strength / np.maximum(np.max(weights, 0), SMALLEST_SHARE) ** (1 - strength)
    return np.nan_to_num(scales / np.median(scales), nan=1).astype(np.float32)


def _scales(group: Group, statistics: Statistics, strength: float) -> Array:
    before_gates = [np.abs(statistics[f"ends|{each.features.name}"]).max(0) for each in group.gated.values()]
    reaches = before_gates or [statistics[f"reach|{layer.name}"] for layer in group.readers]
    scales = _balanced(reaches, group.readers, strength)
    scales = scales / scales.max() if group.clips else scales
    for clip in group.clips:  # it stays where it is, so no channel may be pushed into it
        scales = np.maximum(scales, statistics[f"ends|{clip.outputs[0].name}"][1] / fixed(clip, "high"))
    return scales


def _multiplied(before: ir.Node, value: ir.Value, factors: Array) -> ir.Value:
    product = Editor(before).add("Mul", value, factors)
    product.type, product.shape = value.type, value.shape
    product.name = f"{value.name}_scaled"  # its range is kept under this name
    return product


def _apply(group: Group, scales: Array, float_layers: Collection[str]) -> None:
    for layer in group.readers:
        layer.weight = layer.weight * layer.per_input(scales)
    for layer in group.writers:
        activation, factors = group.gated.get(layer.name), for_channels(scales, layer.output)
        if activation and layer.name in float_layers:  # onnxruntime fuses the activation if it stays plain
            plain = Editor(activation.node).main("Mul", *activation.node.inputs)
            replace(activation.product, _multiplied(activation.node, plain, 1 / factors))
            continue
        if activation:
            set_operand(activation.gate, "input", _multiplied(activation.gate, layer.output, factors))
        layer.weight, layer.bias = layer.weight / layer.per_output(scales), layer.bias / scales
    for norm in group.norms:
        for name in ("scale", "bias"):
            if optional(norm, name):
                set_operand(norm, name, fixed(norm, name) / scales)
    if not group.writers and not group.norms:
        scaled = _multiplied(group.readers[0].node, group.readers[0].source, 1 / scales)
        for layer in group.readers:
            set_operand(layer.node, "input", scaled)


def _even_out_excitation(reader: WeightedLayer, needed: Array, statistics: Statistics) -> None:
    """Squeeze-excitation leaves the channels uneven again. Its gate, which is small, takes a second scale."""
    excited = gating(reader.source.producer())
    if excited is None or len(reader.source.consumers()) > 1:
        return
    _, highest = statistics.get(f"ends|{operand(excited.gate).name}", (None, np.zeros(0)))
    if highest.shape != needed.shape:
        return
    widest = np.maximum(opening_at(excited.gate, highest), SMALLEST_SHARE)
    scales = np.maximum(widest, needed / np.quantile(needed / widest, BOUND_BY_THEIR_GATE)).astype(np.float32)
    reader.weight = reader.weight * reader.per_input(scales)
    excited.set_opening(_multiplied(excited.node, excited.opening, for_channels(1 / scales, excited.opening)))


def _groups(layers: list[WeightedLayer], statistics: Statistics, through_activations: bool) -> list[Group]:
    groups, done = [], set()
    for layer in layers:
        if layer.name in done:
            continue
        group = find_group(layer, layers, through_activations)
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
            groups.append(group)
    return groups


def equalize(
    model: ir.Model, statistics: Statistics, way: Equalization, float_layers: Collection[str]
) -> None:
    """Each of the other layers gets the same weights, whichever are `float_layers`."""
    layers = find_layers(model)
    groups = _groups(layers, statistics, way.through_activations)
    for group, scales in [(group, _scales(group, statistics, way.strength)) for group in groups]:
        if any(layer.name not in float_layers for layer in group.writers + group.readers):
            _apply(group, scales, float_layers)
        for reader in group.readers:
            if way.through_activations and reader.is_convolution and reader.name not in float_layers:
                needed = _balanced([statistics[f"reach|{reader.name}"] / scales], [reader], way.strength)
                _even_out_excitation(reader, needed, statistics)
    for layer in layers:
        layer.write_back()
    tidy(model)
