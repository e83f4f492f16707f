"""Finds the layers whose channels have to be scaled together, if the function is to stay the same."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from harness.graph.edit import constant, made_by, sample_sizes, setting, sizes
from harness.graph.gates import Gating, gating, self_gating
from harness.graph.layers import WeightedLayer
from harness.graph.operands import optional
from harness.graph.quantization.regions import after_activation

ELEMENTWISE = ("Relu", "LeakyRelu", "Identity")
POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")


@dataclass
class Group:
    """Some tensors, with all that writes and reads them."""

    tensors: list[ir.Value] = field(default_factory=list)
    writers: list[WeightedLayer] = field(default_factory=list)
    norms: list[ir.Node] = field(default_factory=list)
    readers: list[WeightedLayer] = field(default_factory=list)
    gated: dict[str, Gating] = field(default_factory=dict)  # a SiLU or hard swish, by the name of its writer
    clips: list[ir.Node] = field(default_factory=list)  # a writer's ReLU6


def _passes_scale(node: ir.Node, channels: int, first_axis: bool) -> list[ir.Value | None]:
    """The tensors of a node that keeps a positive scale on each channel, or nothing."""
    ends = [optional(node, "input"), node.outputs[0]]
    if node.op_type in ELEMENTWISE or (first_axis and node.op_type in POOLS and len(node.outputs) == 1):
        return ends
    if first_axis and (gated := gating(node)):
        return [gated.features, gated.product]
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


def past_curved_activation(layer: WeightedLayer) -> ir.Value | None:
    """The output of a convolution's SiLU, hard swish or ReLU6. A scale does not pass these by itself."""
    if not layer.is_convolution or not any(sizes(layer.output)[1:2]):
        return None
    if activation := self_gating(layer.output):
        return activation.product
    return result if made_by(result := after_activation(layer.output), "Clip") else None


def find_group(start: WeightedLayer, layers: list[WeightedLayer], through_activations: bool) -> Group | None:
    """That of a layer's input."""

    def on_first_axis(layer: WeightedLayer) -> bool:
        return layer.is_convolution or layer.on_rows

    channels, first_axis = start.weight.shape[1] * start.groups, on_first_axis(start)
    readers = {layer.node: layer for layer in layers if on_first_axis(layer) == first_axis}
    writers = {layer.output: layer for layer in readers.values()}
    for layer in readers.values():
        if through_activations and (activated := past_curved_activation(layer)):
            writers[activated] = layer
    group = Group(tensors := [start.source])
    for tensor in tensors:  # grows as it goes
        maker = tensor.producer()
        if maker is None or tensor.is_graph_output():
            return None
        through = [user for user in tensor.consumers() if user not in readers and user.op_type != "Shape"]
        group.readers += [readers[user] for user in tensor.consumers() if user in readers]
        if writer := writers.get(tensor):
            group.writers.append(writer)
            if activation := gating(maker):
                group.gated[writer.name] = activation
            elif made_by(tensor, "Clip"):
                group.clips.append(maker)
        elif _is_plain_norm(maker) and (not first_axis or len(sizes(tensor)) == 2):
            group.norms.append(maker)
        else:
            through.append(maker)
        for node in through:
            if node.graph is not tensor.graph or not (linked := _passes_scale(node, channels, first_axis)):
                return None
            tensors += [value for value in dict.fromkeys(linked) if value and value not in tensors]
    group.tensors += [activation.features for activation in group.gated.values()]
    return group
