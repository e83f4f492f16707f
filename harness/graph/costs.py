"""The shapes in a graph for one input, and the multiply-accumulates of each node."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir

from harness.core import Arrays
from harness.graph.edit import has_body, setting
from harness.graph.intermediate import every_output
from harness.graph.operands import optional

Shapes = Mapping[ir.Value | None, tuple[int, ...]]


def activations(graph: ir.Graph) -> set[ir.Value]:
    """The values that depend on the values of an input, and not only on its shape."""
    found = {value for value in graph.inputs if not value.is_initializer()}
    for node in graph:
        if node.op_type not in ("Shape", "Size") and (has_body(node) or found.intersection(node.inputs)):
            found.update(node.outputs)
    return found


def measure_shapes(path: Path, graph: ir.Graph, feed: Arrays) -> Shapes:
    """By running it: shape inference gives up on many real graphs."""
    arrays: dict[Any, Any] = every_output(path, graph, feed) | feed
    arrays |= {name: value.const_value for name, value in graph.initializers.items()}
    values = ir.convenience.create_value_mapping(graph)
    return {values[name]: tuple(array.shape) for name, array in arrays.items() if name in values}


def is_convolution(operator: str) -> bool:
    return "Conv" in operator


def macs(node: ir.Node, shapes: Shapes) -> int:
    given, weight = shapes.get(optional(node, "input")), shapes.get(optional(node, "weight"))
    if not given or not weight:
        return 0
    output = shapes.get(node.outputs[0], ())
    if is_convolution(node.op_type):
        return math.prod(given if node.op_type == "ConvTranspose" else output) * math.prod(weight[1:])
    if recurrence := optional(node, "recurrence"):
        return math.prod(given[:2]) * (math.prod(weight) + math.prod(shapes[recurrence]))
    if node.op_type.endswith("Attention"):
        projection = math.prod(given[:-1]) * math.prod(weight) if len(weight) == 2 else 0
        return projection + 2 * math.prod(output) * given[-2]
    return math.prod(output) * (given[-2] if setting(node, "transA") else given[-1])
