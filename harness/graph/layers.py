"""The layers that have weights to quantize: convolutions, and products with a constant matrix."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import setting, sizes, sole_user
from harness.graph.operands import if_fixed, operand, optional, set_operand


@dataclass
class WeightedLayer:
    node: ir.Node
    weight: Array  # outputs × inputs of one group × the window, if any
    bias: Array
    bias_node: ir.Node | None = None  # the Add after a MatMul

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def groups(self) -> int:
        return int(setting(self.node, "group", 1))

    @property
    def source(self) -> ir.Value:
        return operand(self.node)

    @property
    def last_node(self) -> ir.Node:
        return self.bias_node or self.node

    @property
    def output(self) -> ir.Value:
        return self.last_node.outputs[0]

    @property
    def on_rows(self) -> bool:
        """Whether it is a product on a plain matrix, and not on a batch of them."""
        return self.node.op_type == "Gemm" or (not self.is_convolution and len(sizes(self.source)) == 2)

    def per_input(self, values: Array) -> Array:
        """One value for each input channel, shaped to multiply the weight."""
        by_output = np.repeat(values.reshape(self.groups, -1), len(self.weight) // self.groups, 0)
        return by_output.reshape(by_output.shape + (1,) * (self.weight.ndim - 2))

    def per_output(self, values: Array) -> Array:
        return values.reshape((-1,) + (1,) * (self.weight.ndim - 1))

    def write_back(self) -> None:
        node = self.node
        stored_as_is = self.is_convolution or setting(node, "transB", 0)
        set_operand(node, "weight", self.weight if stored_as_is else self.weight.T)
        if self.bias_node:
            set_operand(self.bias_node, _beside(self.bias_node, node), self.bias)
        elif optional(node, "bias"):
            set_operand(node, "bias", self.bias)


def _beside(addition: ir.Node, product: ir.Node) -> str:
    """The operand that the product does not give."""
    return "other" if operand(addition) is product.outputs[0] else "input"


def _layer(node: ir.Node) -> WeightedLayer | None:
    if node.op_type not in ("Conv", "Gemm", "MatMul") or node.domain or if_fixed(node, "input") is not None:
        return None
    weight = if_fixed(node, "weight")
    if weight is None or weight.dtype != np.float32 or not weight.size:
        return None
    if node.op_type != "Conv":
        plain = (setting(node, "transA", 0), setting(node, "alpha", 1), setting(node, "beta", 1)) == (0, 1, 1)
        if weight.ndim != 2 or not plain:
            return None
        weight = weight if setting(node, "transB", 0) else weight.T
    layer = WeightedLayer(node, weight, np.zeros(len(weight), np.float32))
    if optional(node, "bias"):
        bias = if_fixed(node, "bias")
        if bias is None or bias.shape != layer.bias.shape:
            return None
        layer.bias = bias
    elif node.op_type == "MatMul" and (add := sole_user(node.outputs[0], "Add")):
        bias = if_fixed(add, _beside(add, node))
        if bias is not None and bias.shape == layer.bias.shape:
            layer.bias, layer.bias_node = bias, add
    return layer


def find_layers(model: ir.Model) -> list[WeightedLayer]:
    return [layer for node in model.graph if (layer := _layer(node))]
