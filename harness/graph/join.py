"""Joins two graphs of one model, with an If around only the part in which they differ.

The layers before and after it stay in the main graph, where the quantizers and the rewrites find them.
"""

import hashlib
from collections.abc import Hashable, Iterable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.graph.edit import constant
from harness.graph.size_guard import Places, compile_condition, editor_at_end

Pair = tuple[ir.Value, ir.Value]


def _content(array: np.ndarray) -> Hashable:
    return array.dtype.str, array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()


def _operation(node: ir.Node) -> Hashable:
    """Equal for nodes that do the same to their inputs. One with a body equals no other."""
    settings = []
    for name, attribute in sorted(node.attributes.items()):
        if attribute.type == ir.AttributeType.GRAPH:
            return id(node)
        is_tensor = attribute.type == ir.AttributeType.TENSOR
        settings.append((name, _content(attribute.value.numpy()) if is_tensor else repr(attribute.value)))
    return node.domain, node.op_type, tuple(settings), len(node.inputs), len(node.outputs)


def _common_shape(first: ir.Value, second: ir.Value) -> ir.Shape | None:
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return None
    return ir.Shape([a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)])


def _absorb(graph: ir.Graph, other: ir.Graph) -> tuple[set[ir.Node], list[ir.Value]]:
    """Moves `other` into `graph`. Returns the nodes that both had, and the outputs of `other`."""
    outputs, shared = list(other.outputs), set()
    other.outputs.clear()

    def merge(kept: ir.Value, dropped: ir.Value) -> None:
        dropped.replace_all_uses_with(kept)
        outputs[:] = [kept if value is dropped else value for value in outputs]

    for kept, dropped in zip(graph.inputs, other.inputs, strict=True):
        merge(kept, dropped)
    weights = {_content(np.asarray(constant(value))): value for value in graph.initializers.values()}
    for value in list(graph.initializers.values()):  # so that equal weights are one value on both sides
        kept = weights[_content(np.asarray(constant(value)))]
        if kept is not value and not value.is_graph_output():
            value.replace_all_uses_with(kept)
    for name in list(other.initializers):
        value = other.initializers.pop(name)
        if (kept := weights.setdefault(_content(np.asarray(constant(value))), value)) is not value:
            merge(kept, value)
            continue
        while value.name in graph.initializers:
            value.name = f"{value.name}_else"
        graph.register_initializer(value)
    known = {(_operation(node), tuple(node.inputs)): node for node in graph}
    for node in list(other):
        other.remove(node)
        if (twin := known.get((_operation(node), tuple(node.inputs)))) is None:
            graph.append(node)
            for value in node.outputs:
                value.name = f"{value.name}_else"
            continue
        shared.add(twin)
        for kept, dropped in zip(twin.outputs, node.outputs, strict=True):
            kept.shape = _common_shape(kept, dropped)
            merge(kept, dropped)
        for place in range(len(node.inputs)):
            node.replace_input_with(place, None)
    return shared, outputs


class _Tail:
    """Follows both graphs back from their outputs, for as long as they do the same."""

    def __init__(self, shared: set[ir.Node]) -> None:
        self.shared = shared
        self.nodes: dict[tuple[ir.Node, ir.Node], ir.Node] = {}  # in order, since inputs are joined first
        self.choices: dict[Pair, ir.Value] = {}  # where they part, with the If's output to be

    def _in_step(self, first: ir.Value, second: ir.Value) -> tuple[ir.Node, ir.Node] | None:
        a, b = first.producer(), second.producer()
        if a is None or b is None or {a, b} & self.shared or first.index() != second.index():
            return None
        if _operation(a) != _operation(b):
            return None
        for x, y in zip(a.inputs, b.inputs, strict=True):
            if x is y:
                continue
            if x is None or y is None or x.is_initializer() or y.is_initializer():
                return None
            if x.dtype is None or x.dtype != y.dtype or _common_shape(x, y) is None:
                return None
        return a, b

    def join(self, outputs: Iterable[Pair]) -> list[ir.Value]:
        pairs = list(outputs)
        waiting = list(pairs)
        while waiting:  # not by recursion, since graphs are deep
            first, second = waiting[-1]
            nodes = None if first is second else self._in_step(first, second)
            if nodes and nodes not in self.nodes:
                inputs = list(zip(nodes[0].inputs, nodes[1].inputs, strict=True))
                if unjoined := [(a, b) for a, b in inputs if a is not b and not self._joined(a, b)]:
                    waiting += unjoined  # type: ignore[arg-type]
                    continue
                self.nodes[nodes] = self._copy(*nodes, [self._joined(*pair) for pair in inputs])
            elif not nodes and first is not second:
                choice = ir.Value(type=first.type, shape=_common_shape(first, second))
                self.choices.setdefault((first, second), choice)
            waiting.pop()
        return [self._joined(*pair) for pair in pairs]  # type: ignore[misc]

    def _joined(self, first: ir.Value | None, second: ir.Value | None) -> ir.Value | None:
        if first is second or first is None or second is None:
            return first
        node = self.nodes.get((first.producer(), second.producer()))  # type: ignore[arg-type]
        if node and first.index() == second.index():
            return node.outputs[first.index() or 0]
        return self.choices.get((first, second))

    @staticmethod
    def _copy(first: ir.Node, second: ir.Node, inputs: list[ir.Value | None]) -> ir.Node:
        pairs = zip(first.outputs, second.outputs, strict=True)
        outputs = [ir.Value(type=a.type, shape=_common_shape(a, b)) for a, b in pairs]
        attributes = first.attributes.values()
        return ir.Node(first.domain, first.op_type, inputs, attributes, outputs=outputs, name=first.name)


def _body(graph: ir.Graph, results: list[ir.Value], shared: set[ir.Node], name: str) -> ir.Graph:
    """Takes the nodes that only these results need out of the graph."""
    needed = {value.producer() for value in results} - shared
    for node in reversed(graph):
        if node in needed:
            inner = ir.traversal.RecursiveGraphIterator(ir.GraphView([], [], nodes=[node]))
            needed |= {value.producer() for each in inner for value in each.inputs if value} - shared
    nodes = [node for node in graph if node in needed]
    graph.remove(nodes)
    copies = [ir.node("Identity", [value]) for value in results]
    for copy, value in zip(copies, results, strict=True):
        copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
    return ir.Graph([], [copy.outputs[0] for copy in copies], nodes=[*nodes, *copies], name=name)


def join(model: ir.Model, otherwise: ir.Model, condition: str, places: Places) -> None:
    """`model` takes in `otherwise`, for the sizes at which the condition does not hold."""
    for each in (model, otherwise):
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(each)
    graph, own_outputs = model.graph, list(model.graph.outputs)
    graph.opset_imports.update(otherwise.graph.opset_imports)
    shared, other_outputs = _absorb(graph, otherwise.graph)
    tail = _Tail(shared)
    joined = tail.join(zip(own_outputs, other_outputs, strict=True))
    if not tail.choices:
        common.RemoveUnusedNodesPass()(model)
        return
    names = [value.name for value in own_outputs]
    graph.outputs.clear()
    for old, new in zip(own_outputs, joined, strict=True):
        old.name = old.name if old is new else f"{old.name}_then"
    then, other = (list(side) for side in zip(*tail.choices, strict=True))
    bodies = {"then_branch": _body(graph, then, shared, "then")}
    bodies["else_branch"] = _body(graph, other, shared, "else")
    graph.remove([node for node in graph if node not in shared])
    holds = compile_condition(editor_at_end(graph), condition, places)
    graph.append(ir.node("If", [holds], bodies, outputs=list(tail.choices.values()), name="size_check/If"))
    graph.extend(tail.nodes.values())
    for name, value in zip(names, joined, strict=True):
        value.name = name
    graph.outputs.extend(joined)
    common.RemoveUnusedNodesPass()(model)
    common.NameFixPass()(model)
