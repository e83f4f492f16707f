"""Gates: a sigmoid that multiplies a feature map, as in SiLU, hard swish and squeeze-excitation."""

import itertools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import setting, sizes, sole_user
from harness.graph.operands import if_fixed, operand, operands

GATES = ("Sigmoid", "HardSigmoid")
SIGMOID_REACH = 6.4  # past this, it rounds to 0 or 1 in 8 bits


def is_gate(node: ir.Node | None) -> bool:
    if node is None or node.op_type not in GATES or not sole_user(node.outputs[0], "Mul"):
        return False
    return setting(node, "alpha", 1) > 0


def slope_and_offset(hard_sigmoid: ir.Node) -> tuple[float, float]:
    return setting(hard_sigmoid, "alpha", 0.2), setting(hard_sigmoid, "beta", 0.5)


def ramp(gate: ir.Node) -> tuple[float, float]:
    """The inputs at which it is shut, and open."""
    if gate.op_type == "Sigmoid":
        return -SIGMOID_REACH, SIGMOID_REACH
    slope, offset = slope_and_offset(gate)
    return -offset / slope, (1 - offset) / slope


def for_channels(values: Array, feature_map: ir.Value) -> Array:
    """One value for each channel, shaped to multiply the map."""
    return values.reshape(-1, *[1] * (len(sizes(feature_map)) - 2))


class Scaling(NamedTuple):
    source: ir.Value
    factors: Array  # a positive one for each channel


def channel_scaling(node: ir.Node | None) -> Scaling | None:
    """A feature map times a constant."""
    factors = if_fixed(node, "other") if node and node.op_type == "Mul" else None
    if node is None or factors is None or len(shape := sizes(source := operand(node))) < 3:
        return None
    is_per_channel = factors.size == shape[1] and factors.shape == for_channels(factors, source).shape
    return Scaling(source, factors.reshape(-1)) if is_per_channel and (factors > 0).all() else None


def unscaled(value: ir.Value) -> ir.Value:
    scaling = channel_scaling(value.producer())
    return scaling.source if scaling and len(value.consumers()) == 1 else value


class Gating(NamedTuple):
    """product = features × opening, which a gate makes."""

    features: ir.Value
    opening: ir.Value
    gate: ir.Node
    node: ir.Node

    @property
    def product(self) -> ir.Value:
        return self.node.outputs[0]

    def set_opening(self, value: ir.Value) -> None:
        self.node.replace_input_with(self.node.inputs.index(self.opening), value)


def gating(node: ir.Node | None) -> Gating | None:
    """Where the product has the shape of the features."""
    if node is None or node.op_type != "Mul":
        return None
    for features, opening in itertools.permutations(operands(node, "input", "other")):
        gate, shape = unscaled(opening).producer(), sizes(features)
        if gate and is_gate(gate) and any(shape[1:2]) and shape == sizes(node.outputs[0]):
            return Gating(features, opening, gate, node)
    return None


def self_gating(value: ir.Value) -> Gating | None:
    """The SiLU or hard swish that is all that reads this value."""
    users = value.consumers()
    if len(users) == 2 and not value.is_graph_output():
        for found in filter(None, map(gating, users)):
            if found.features is value and unscaled(operand(found.gate)) is value:
                return found
    return None


def ends_that_matter(value: ir.Value) -> tuple[Array | float, float] | None:
    """Past these, whatever reads the value gives the same. The lower one may differ by channel."""
    if (gate := sole_user(value, *GATES)) and is_gate(gate):
        return ramp(gate)
    if activation := self_gating(value):
        (shut, _), read = ramp(activation.gate), operand(activation.gate)
        scaling = None if read is value else channel_scaling(read.producer())
        return (shut / scaling.factors if scaling else shut), np.inf
    return None
