"""Evens out the channels of each layer's input, and moves the difference into the weights.

One scale serves a whole tensor, so a few large channels leave the others with no levels. Dividing a
channel by s and multiplying the weights that read it by s keeps the function. SiLU and hard swish
let s through if their gate still reads the unscaled value.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, made_by, replace, sample_sizes, sizes
from harness.graph.gates import for_channels, gating, self_gating
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.operands import fixed, operand, optional, set_operand
from harness.graph.quantization.calibration import Statistics, note_scaled, reach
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


def _balanced(reaches: Sequence[Array], readers: list[WeightedLayer], strength: float) -> Array:
    scales = np.maximum(np.max([_shares(each) for each in reaches], 0), SMALLEST_SHARE)
    plain = [layer.weight for layer in readers if layer.groups == 1]  # a depthwise one has a scale of its own
    if weights := [_shares(np.abs(each).reshape(*each.shape[:2], -1).max(2), 1).max(0) for each in plain]:
        scales = scales**strength / np.maximum(np.max(weights, 0), SMALLEST_SHARE) ** (1 - strength)
    return np.nan_to_num(scales / np.median(scales), nan=1).astype(np.float32)


def _scales(group: Group, statistics: Statistics, strength: float) -> Array:
    """Every tensor counts, since two that cancel in a sum are far larger than what is read.

    After SiLU or hard swish, a channel has no more detail than it had before it.
    """
    tensors = [each.features for each in group.gated.values()] or group.tensors or [group.readers[0].source]
    reaches = [reach(statistics, tensor) for tensor in tensors]
    scales = _balanced(np.broadcast_arrays(*reaches), group.readers, strength)
    scales = scales / scales.max() if group.clips else scales
    for clip in group.clips:  # it stays where it is, so no channel may be pushed into it
        scales = np.maximum(scales, reach(statistics, clip.outputs[0]) / fixed(clip, "high"))
    return scales


def _multiplied(before: ir.Node, value: ir.Value, factors: Array) -> ir.Value:
    product = Editor(before).add("Mul", value, factors)
    product.type, product.shape = value.type, value.shape
    product.name = f"{value.name}_scaled"  # its range is kept under this name
    return product


def _scale_reader(layer: WeightedLayer, scales: Array, statistics: Statistics) -> None:
    layer.weight = layer.weight * layer.per_input(scales)
    statistics[f"mean|{layer.name}"] = statistics[f"mean|{layer.name}"] / scales


def _apply(group: Group, scales: Array, statistics: Statistics, float_layers: Collection[str]) -> None:
    for layer in group.readers:
        _scale_reader(layer, scales, statistics)
    for tensor in group.tensors:
        note_scaled(statistics, tensor, 1 / scales, tensor)
    for layer in group.writers:
        activation, factors = group.gated.get(layer.name), for_channels(scales, layer.output)
        if activation and layer.name in float_layers:  # onnxruntime fuses the activation if it stays plain
            plain = Editor(activation.node).main("Mul", *activation.node.inputs)
            replace(activation.product, _multiplied(activation.node, plain, 1 / factors))
            continue
        if activation:
            set_operand(
                activation.gate, "input", unscaled := _multiplied(activation.gate, layer.output, factors)
            )
            note_scaled(statistics, layer.output, scales, unscaled)
        layer.weight, layer.bias = layer.weight / layer.per_output(scales), layer.bias / scales
    for norm in group.norms:
        for name in ("scale", "bias"):
            if optional(norm, name):
                set_operand(norm, name, fixed(norm, name) / scales)
    if not group.tensors:
        scaled = _multiplied(group.readers[0].node, source := group.readers[0].source, 1 / scales)
        note_scaled(statistics, source, 1 / scales, scaled)
        for layer in group.readers:
            set_operand(layer.node, "input", scaled)


def _even_out_excitation(reader: WeightedLayer, statistics: Statistics, strength: float) -> None:
    """Squeeze-excitation leaves the channels uneven again. Its gate, which is small, takes a second scale."""
    excited = gating(reader.source.producer())
    if not excited or len(reader.source.consumers()) > 1 or self_gating(excited.features):
        return
    needed = _balanced([reach(statistics, reader.source)], [reader], strength)
    widest = np.maximum(reach(statistics, excited.opening), SMALLEST_SHARE)
    if sample_sizes(excited.opening) != for_channels(needed, reader.source).shape:
        return
    scales = np.maximum(widest, needed / np.quantile(needed / widest, BOUND_BY_THEIR_GATE)).astype(np.float32)
    _scale_reader(reader, scales, statistics)
    excited.set_opening(
        scaled := _multiplied(excited.node, excited.opening, for_channels(1 / scales, reader.source))
    )
    note_scaled(statistics, excited.opening, 1 / scales, scaled)
    note_scaled(statistics, reader.source, 1 / scales, reader.source)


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
            reaches = reach(statistics, layer.source)
            if reaches.max() > WORTH_A_NODE * np.median(reaches):
                sharing = [each for each in layers if each.source is layer.source]
                group = Group(readers=[each for each in sharing if not each.is_convolution])
        if group:
            done |= {reader.name for reader in group.readers}
            groups.append(group)
    return groups


def equalize(
    model: ir.Model, statistics: Statistics, way: Equalization, float_layers: Collection[str]
) -> Statistics:
    """Returns those of the changed graph. A quantized layer gets the same weights, whichever are in float."""
    layers, statistics = find_layers(model), dict(statistics)
    groups = _groups(layers, statistics, way.through_activations)
    for group, scales in [(group, _scales(group, statistics, way.strength)) for group in groups]:
        if any(layer.name not in float_layers for layer in group.writers + group.readers):
            _apply(group, scales, statistics, float_layers)
        for reader in group.readers:
            if way.through_activations and reader.is_convolution and reader.name not in float_layers:
                _even_out_excitation(reader, statistics, way.strength)
    for layer in layers:
        layer.write_back()
    tidy(model)
    return statistics
