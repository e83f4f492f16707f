"""Reading and changing a graph, on onnx-ir."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.core import Array

CONTRIB = "com.microsoft"
Sizes = tuple[int | None, ...]  # None stands for a size that is free or unknown


def constant(value: ir.Value | None) -> Array | None:
    tensor = None if value is None or value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def is_number(value: ir.Value | None, number: float) -> bool:
    array = constant(value)
    return (
        array is not None and array.shape in ((), (1,)) and math.isclose(array.item(), number, rel_tol=1e-6)
    )


def other_operand(node: ir.Node, value: ir.Value) -> ir.Value | None:
    return next((each for each in node.inputs if each is not value), None)


def setting(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def settings(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


def has_body(node: ir.Node) -> bool:
    return any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())


def sizes(value: ir.Value | None) -> Sizes:
    """Empty where even the rank is unknown."""
    shape = () if value is None or value.shape is None else value.shape
    return tuple(size if isinstance(size, int) else None for size in shape)


def sample_sizes(value: ir.Value | None) -> tuple[int, ...]:
    """All sizes but the first, or nothing unless each is known."""
    known = tuple(size for size in sizes(value)[1:] if size)
    return known if len(known) == len(sizes(value)) - 1 else ()


def made_by(value: ir.Value | None, *operators: str) -> ir.Node | None:
    node = value.producer() if value is not None else None
    return node if node is not None and node.op_type in operators else None


def sole_user(value: ir.Value, *operators: str) -> ir.Node | None:
    users = value.consumers()
    if len(users) != 1 or value.is_graph_output() or users[0].graph is not value.graph:
        return None
    return users[0] if users[0].op_type in operators else None


def ancestors(value: ir.Value) -> set[ir.Node]:
    """The nodes that have to run before it exists."""
    found: set[ir.Node] = set()
    waiting = list(filter(None, [value.producer()]))
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.predecessors()
    return found


class Editor:
    """Adds nodes before an anchor, and names them after it. Arrays among the inputs become weights."""

    def __init__(self, anchor: ir.Node, name: str | None = None) -> None:
        assert isinstance(anchor.graph, ir.Graph)
        self.anchor, self.graph, self.name = anchor, anchor.graph, name or anchor.name

    def weight(self, array: Any) -> ir.Value:
        number = len(self.graph.initializers)
        while f"tuned_{number}" in self.graph.initializers:
            number += 1
        tensor = ir.tensor(np.asarray(array, order="C"), name=f"tuned_{number}")
        value = ir.val(tensor.name, tensor.dtype, np.shape(array), const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def node(
        self, operator: str, *inputs: Any, domain: str = "", outputs: int = 1, **attributes: Any
    ) -> ir.Node:
        values = [x if x is None or isinstance(x, ir.Value) else self.weight(x) for x in inputs]
        name = f"{self.name}_{operator}"
        node = ir.node(operator, values, attributes, domain=domain, num_outputs=outputs, name=name)
        self.graph.opset_imports.setdefault(domain, 1)
        self.graph.insert_before(self.anchor, node)
        return node

    def add(
        self, operator: str, *inputs: Any, shape: Sequence[Any] | None = None, **attributes: Any
    ) -> ir.Value:
        output = self.node(operator, *inputs, **attributes).outputs[0]
        output.shape = None if shape is None else ir.Shape(shape)
        return output

    def main(self, operator: str, *inputs: Any, **details: Any) -> ir.Value:
        """The node that takes the layer's own name, by which later rewrites find it."""
        output = self.add(operator, *inputs, **details)
        output.producer().name = self.name  # type: ignore[union-attr]
        return output

    def reshape(self, value: ir.Value, shape: Sequence[int | None]) -> ir.Value:
        return self.add("Reshape", value, np.array([size or -1 for size in shape], np.int64), shape=shape)

    def transpose(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        known = sizes(value)
        shape = [known[axis] for axis in order] if known else None
        return self.add("Transpose", value, perm=list(order), shape=shape)

    def channels_last(self, value: ir.Value) -> ir.Value:
        return self.transpose(value, [0, *range(2, len(sizes(value))), 1])

    def channels_first(self, value: ir.Value) -> ir.Value:
        rank = len(sizes(value))
        return self.transpose(value, [0, rank - 1, *range(1, rank - 1)])


def replace(old: ir.Value, new: ir.Value) -> None:
    """A new node's output takes the place and the name of an old one."""
    name, old.name = old.name, f"{old.name}_replaced"
    new.name, new.type = name, old.type
    new.shape = old.shape if old.shape is not None else new.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def bypass(old: ir.Value, source: ir.Value) -> bool:
    """Those who used a value use an earlier one that equals it. A graph's output has to stay."""
    if not old.is_graph_output():
        old.replace_all_uses_with(source)
    return not old.is_graph_output()
