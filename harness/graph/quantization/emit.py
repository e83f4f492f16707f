"""Writes the quantized graph, in operator form, which the rewrites then work on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.core import MASK_VALUE, Array
from harness.graph.edit import CONTRIB, Editor, replace, settings, sizes, sole_user
from harness.graph.gates import Gating, Scaling, channel_scaling, gating, is_gate, ramp, slope_and_offset
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.operands import INPUT_GRID, in_order, operand
from harness.graph.quantization.regions import after_activation, is_mover, is_rescaler, wanted_as_integers
from harness.graph.quantization.weights import LARGEST_LEVEL
from harness.graph.tidy import tidy

LARGEST_INT32 = 2**31 - 2**24


@dataclass(frozen=True)
class Rounded:
    levels: Array
    scale: Array
    bias: Array


@dataclass(frozen=True)
class Integers:
    value: ir.Value
    scale: np.float32
    zero: np.uint8

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.value, self.scale, self.zero


def grid(ends: Array) -> tuple[np.float32, np.uint8]:
    """The scale and zero point of uint8 for a range that holds zero."""
    scale = np.float32((ends[1] - ends[0]) / 255 or 1)
    return scale, np.uint8(np.clip(np.rint(-ends[0] / scale), 0, 255))


def _integer_operands(source: Integers, rounded: Rounded) -> dict[str, Any]:
    bias = np.rint(rounded.bias / (np.float64(source.scale) * rounded.scale))
    bias = bias.clip(-LARGEST_INT32, LARGEST_INT32).astype(np.int32)
    named = dict(zip(("input", *INPUT_GRID), source.inputs, strict=True))
    return named | {"weight": rounded.levels, "weight_scale": rounded.scale, "bias": bias}


def is_usable(ends: Array | None) -> bool:
    """An attention mask's huge values would leave no levels for the rest."""
    return ends is not None and bool(np.isfinite(ends).all() and ends[0] > -0.9 * MASK_VALUE)


def quantize(
    model: ir.Model,
    weights: Mapping[str, Rounded],
    ranges: Mapping[str, Array],
    dynamic: bool = False,
    watched: Collection[str] = (),
) -> None:
    """Quantize the layers that have `weights`. With `dynamic`, products scale their input on each call."""
    _Emitter(model, weights, ranges, dynamic).run()
    values = ir.convenience.create_value_mapping(model.graph) if watched else {}
    model.graph.outputs.extend(values[name] for name in watched if not values[name].is_graph_output())
    tidy(model)


class _Emitter:
    def __init__(
        self, model: ir.Model, weights: Mapping[str, Rounded], ranges: Mapping[str, Array], dynamic: bool
    ) -> None:
        self.model, self.weights, self.ranges, self.dynamic = model, weights, ranges, dynamic
        self.layers = {layer.node: layer for layer in find_layers(model) if layer.name in weights}
        static = [layer for layer in self.layers.values() if layer.is_convolution or not dynamic]
        self.wanted = {value.name for value in wanted_as_integers(model, static)}
        self.integers: dict[ir.Value, Integers] = {}
        self.scaled_per_call: dict[ir.Value, ir.Node] = {}

    def run(self) -> None:
        for node in list(self.model.graph):
            if layer := self.layers.get(node):
                self._layer(layer)
            elif is_mover(node) and operand(node) in self.integers and node.outputs[0].name in self.wanted:
                self._mover(node)
            elif (scaling := channel_scaling(node)) and scaling.source in self.integers:
                self._scaling(node, scaling)
            elif node.op_type == "HardSigmoid" and operand(node) in self.integers:
                self._hard_sigmoid(node)
            elif (gated := gating(node)) and gated.features in self.integers:
                self._product(gated)
            elif is_rescaler(node) and all(value in self.integers for value in node.inputs):
                self._rescaler(node)

    def _usable(self, value: ir.Value) -> bool:
        return is_usable(self.ranges.get(str(value.name)))

    def _as_integers(self, edit: Editor, value: ir.Value) -> Integers:
        if value not in self.integers:
            scale, zero = grid(self.ranges[str(value.name)])
            quantized = edit.add("QuantizeLinear", value, scale, zero, shape=sizes(value) or None)
            self.integers[value] = Integers(quantized, scale, zero)
        return self.integers[value]

    def _stand_in(self, edit: Editor, old: ir.Value, integers: Integers) -> None:
        """Float users get the integers back as floats. Where there are none, that node is dropped."""
        integers.value.shape = old.shape
        restored = edit.add("DequantizeLinear", *integers.inputs)
        replace(old, restored)
        self.integers[restored] = integers

    def _mover(self, node: ir.Node) -> None:
        edit, source = Editor(node), self.integers[operand(node)]
        moved = edit.main(node.op_type, source.value, *node.inputs[1:], **settings(node))
        self._stand_in(edit, node.outputs[0], Integers(moved, source.scale, source.zero))

    def _rescaler(self, node: ir.Node) -> None:
        edit, result = Editor(node), after_activation(node.outputs[0])
        if result.name in self.wanted and self._usable(result):
            inputs = [edit.add("DequantizeLinear", *self.integers[x].inputs) for x in node.inputs if x]
            scale, zero = grid(self.ranges[str(result.name)])
            floating = edit.main(node.op_type, *inputs, **settings(node))
            output = edit.add("QuantizeLinear", floating, scale, zero)
            self._stand_in(edit, result, Integers(output, scale, zero))

    def _product(self, gated: Gating) -> None:
        """A gate that is in float is quantized, so that the features, which are larger, need not leave."""
        if after_activation(gated.product).name in self.wanted and self._usable(gated.opening):
            self._as_integers(Editor(gated.node), gated.opening)
            self._rescaler(gated.node)

    def _scaling(self, node: ir.Node, scaling: Scaling) -> None:
        """As a 1 × 1 depthwise convolution. The ends of its range do the work of a hard sigmoid after it."""
        edit, result, count = Editor(node), node.outputs[0], len(scaling.factors)
        if result.name not in self.wanted or not self._usable(result):
            return
        (step, zero), bias = grid(self.ranges[str(result.name)]), np.zeros(count)
        scale = step
        if (gate := sole_user(result, "HardSigmoid")) and is_gate(gate):
            (shut, opened), result = ramp(gate), gate.outputs[0]
            step, zero = grid(np.array([0, opened - shut]))
            scale, bias = np.float32(1 / 255), bias - shut
        weight = np.full((count, *[1] * (len(sizes(scaling.source)) - 1)), LARGEST_LEVEL, np.int8)
        rounded = Rounded(weight, scaling.factors / np.float32(LARGEST_LEVEL), bias)
        named = _integer_operands(self.integers[scaling.source], rounded)
        named |= {"weight_zero": np.int8(0), "output_scale": step, "output_zero": zero}
        levels = edit.add("QLinearConv", *in_order("QLinearConv", named), group=count)
        self._stand_in(edit, result, Integers(levels, scale, zero))

    def _hard_sigmoid(self, node: ir.Node) -> None:
        """clip(slope × x + offset, 0, 1) has no integer kernel. An addition whose range ends there does."""
        slope, offset = slope_and_offset(node)
        if node.outputs[0].name in self.wanted and slope > 0 and offset > 0:
            edit, zero = Editor(node), np.uint8(0)
            source = edit.add("DequantizeLinear", *self.integers[operand(node)].inputs)
            shift = edit.add("DequantizeLinear", np.uint8(1), np.float32(offset / slope), zero)
            shifted = edit.main("Add", source, shift)
            levels = edit.add("QuantizeLinear", shifted, np.float32(1 / slope / 255), zero)
            self._stand_in(edit, node.outputs[0], Integers(levels, np.float32(1 / 255), zero))

    def _layer(self, layer: WeightedLayer) -> None:
        edit, rounded, result = Editor(layer.node), self.weights[layer.name], after_activation(layer.output)
        if not self._usable(layer.source) or (layer.is_convolution and not self._usable(result)):
            return
        if self.dynamic and not layer.is_convolution:
            replace(layer.output, self._dynamic_product(edit, layer, rounded))
            return
        source = self._as_integers(edit, layer.source)
        named = _integer_operands(source, rounded)
        if layer.is_convolution:
            operator, details = "QLinearConv", settings(layer.node)
            named["weight_zero"] = np.int8(0)
        elif layer.on_rows:
            operator, details = "QGemm", {"domain": CONTRIB}
            named |= {"weight": rounded.levels.T, "weight_zero": np.zeros(len(rounded.bias), np.int8)}
        else:
            inputs = in_order(
                "MatMulIntegerToFloat", named | {"weight": rounded.levels.T, "bias": rounded.bias}
            )
            replace(layer.output, edit.main("MatMulIntegerToFloat", *inputs, domain=CONTRIB))
            return
        if layer.is_convolution or (result.name in self.wanted and self._usable(result)):
            scale, zero = grid(self.ranges[str(result.name)])
            inputs = in_order(operator, named | {"output_scale": scale, "output_zero": zero})
            self._stand_in(edit, result, Integers(edit.main(operator, *inputs, **details), scale, zero))
        else:
            replace(layer.output, edit.main(operator, *in_order(operator, named), **details))

    def _dynamic_product(self, edit: Editor, layer: WeightedLayer, rounded: Rounded) -> ir.Value:
        """Standard operators, in the pattern that onnxruntime fuses into one kernel."""
        if layer.source not in self.scaled_per_call:
            self.scaled_per_call[layer.source] = edit.node("DynamicQuantizeLinear", layer.source, outputs=3)
        levels, scale, zero = self.scaled_per_call[layer.source].outputs
        sums = edit.main("MatMulInteger", levels, rounded.levels.T, zero, np.int8(0))
        floating = edit.add("Cast", sums, to=int(ir.DataType.FLOAT))
        scaled = edit.add("Mul", floating, edit.add("Mul", scale, rounded.scale))
        return edit.add("Add", scaled, rounded.bias)
