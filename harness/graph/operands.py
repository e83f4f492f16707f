"""A node's inputs by name. One name means one thing, wherever an operator puts it."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, constant

_WEIGHTED = ("input", "weight", "bias")
_QUANTIZED = ("input", "input_scale", "input_zero", "weight", "weight_scale", "weight_zero")
NAMES = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv", "Gemm", "FusedGemm"), _WEIGHTED),
    **dict.fromkeys(("MatMul", "FusedMatMul", "Attention", "QAttention"), _WEIGHTED),
    **dict.fromkeys(("ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul", "MatMulNBits"), _WEIGHTED[:2]),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), ("input", "weight", "recurrence")),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (*_QUANTIZED, "output_scale", "output_zero", "bias")),
    "QGemm": (*_QUANTIZED, "bias", "output_scale", "output_zero"),
    "MatMulIntegerToFloat": (
        "input", "weight", "input_scale", "weight_scale", "input_zero", "weight_zero", "bias",
    ),
    "QuantizeLinear": ("input", "scale", "zero"),
    **dict.fromkeys(("LayerNormalization", "BatchNormalization"), ("input", "scale", "bias")),
    "SkipLayerNormalization": ("input", "skip", "scale", "bias", "skip_bias"),
    "MultiHeadAttention": ("input", "key", "value", "bias", "key_flags", "mask"),
    "Clip": ("input", "low", "high"),
    "Gather": ("input", "indices"),
    "ReduceMean": ("input", "axes"),
    "Reshape": ("input", "shape"),
    "Resize": ("input", "region", "scales", "sizes"),
    "Where": ("condition", "if_true", "if_false"),
}  # fmt: skip
OF_ANY_OTHER = ("input", "other")
INPUT_GRID, OUTPUT_GRID = ("input_scale", "input_zero"), ("output_scale", "output_zero")


def _names(operator: str) -> tuple[str, ...]:
    return NAMES.get(operator, OF_ANY_OTHER)


def by_name(node: ir.Node) -> dict[str, ir.Value]:
    """Those that it has."""
    return {name: value for name, value in zip(_names(node.op_type), node.inputs, strict=False) if value}


def optional(node: ir.Node, name: str) -> ir.Value | None:
    return by_name(node).get(name)


def operand(node: ir.Node, name: str = "input") -> ir.Value:
    return by_name(node)[name]


def operands(node: ir.Node, *names: str) -> list[ir.Value]:
    return [operand(node, name) for name in names]


def if_fixed(node: ir.Node, name: str) -> Array | None:
    return constant(optional(node, name))


def fixed(node: ir.Node, name: str) -> Array:
    array = if_fixed(node, name)
    assert array is not None
    return array


def set_operand(node: ir.Node, name: str, value: ir.Value | Array) -> None:
    """An array becomes a weight."""
    value = value if isinstance(value, ir.Value) else Editor(node).weight(value)
    node.replace_input_with(_names(node.op_type).index(name), value)


def in_order(operator: str, named: Mapping[str, Any]) -> list[Any]:
    """The inputs for a new node."""
    count = max(map(_names(operator).index, named)) + 1
    return [named.get(name) for name in _names(operator)[:count]]
