"""Conditions on input sizes as ONNX nodes, and the node that stops a file outside its range."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from harness.core import conditions
from harness.graph.edit import Editor

Places = Mapping[str, Sequence[tuple[str, int]]]  # the inputs and axes that have each free size
NAME = "size_check"
INT, FLOAT, BOOL = ir.DataType.INT64, ir.DataType.DOUBLE, ir.DataType.BOOL
ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Mod: "Mod"}
COMPARISONS = {ast.Lt: "Less", ast.LtE: "LessOrEqual", ast.Gt: "Greater", ast.GtE: "GreaterOrEqual"}


def editor_at_end(graph: ir.Graph) -> Editor:
    """Its anchor is a dead node, which goes with the other unused ones."""
    graph.append(anchor := ir.node("Identity", [graph.inputs[0]]))
    return Editor(anchor, f"{NAME}/")


class _Compiler:
    def __init__(self, edit: Editor, places: Places) -> None:
        self.edit, self.places = edit, places
        self.inputs = {value.name: value for value in edit.graph.inputs}

    def _add(self, operator: str, dtype: ir.DataType, *inputs: Any, **attributes: Any) -> ir.Value:
        value = self.edit.add(operator, *inputs, **attributes)
        value.dtype = dtype
        return value

    def _cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if value.dtype == dtype else self._add("Cast", dtype, value, to=int(dtype))

    def _numbers(self, *parts: ast.expr, dtype: ir.DataType = INT) -> tuple[ir.DataType, list[ir.Value]]:
        values = [self.compile(part) for part in parts]
        dtype = FLOAT if any(value.dtype == FLOAT for value in values) else dtype
        return dtype, [self._cast(value, dtype) for value in values]

    def compile(self, tree: ast.expr) -> ir.Value:
        match tree:
            case ast.Constant(literal):
                return self.edit.weight(np.array(literal))
            case ast.Name(axis):
                name, index = self.places[axis][0]
                return self._add("Gather", INT, self._add("Shape", INT, self.inputs[name]), np.array(index))
            case ast.BoolOp(kind, [first, *rest]):
                value = self.compile(first)
                for part in rest:
                    value = self._add(type(kind).__name__, BOOL, value, self.compile(part))
                return value
            case ast.UnaryOp(ast.Not(), operand):
                return self._add("Not", BOOL, self.compile(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return self.compile(ast.BinOp(ast.Constant(0), ast.Sub(), operand))
            case ast.BinOp(left, ast.FloorDiv(), right):  # ONNX rounds an integer quotient towards zero
                dtype, (number, divisor) = self._numbers(left, right)
                multiple = self._add("Sub", dtype, number, self._add("Mod", dtype, number, divisor))
                return self._add("Div", dtype, multiple, divisor)
            case ast.BinOp(left, kind, right):
                dtype, values = self._numbers(left, right, dtype=FLOAT if isinstance(kind, ast.Div) else INT)
                return self._add(ARITHMETIC[type(kind)], dtype, *values)
            case ast.Compare(left, [kind], [right]):
                value = self._add(COMPARISONS.get(type(kind), "Equal"), BOOL, *self._numbers(left, right)[1])
                return self._add("Not", BOOL, value) if isinstance(kind, ast.NotEq) else value
            case ast.Call(ast.Name("min" | "max" as function), arguments):
                dtype, values = self._numbers(*arguments)
                return self._add(function.capitalize(), dtype, *values)
            case ast.Call(ast.Name(function), [argument]):
                return self._cast(self.compile(argument), INT if function == "int" else FLOAT)
            case ast.Call(ast.Attribute(_, function), [argument]):
                value = self._cast(self.compile(argument), FLOAT)
                return self._cast(self._add(function.capitalize(), FLOAT, value), INT)
        raise ValueError(f"{ast.unparse(tree)} has no ONNX form")


def compile_condition(edit: Editor, condition: str, places: Places) -> ir.Value:
    return _Compiler(edit, places).compile(conditions.parse(condition))


def refuse_unless(edit: Editor, inside: ir.Value, description: str) -> None:
    """ONNX has no assertion. This broadcasts two values to three, in a node that is named after the range.

    An output then depends on that, so that no optimizer drops it. No quantizer touches these operators.
    """
    count = edit.add("Where", inside, np.array([2]), np.array([3]))
    ones = edit.node("Expand", np.array([1, 1]), count)
    ones.name = f"{NAME}/{conditions.REFUSAL}{description}"
    outputs = edit.graph.outputs
    place = max(range(len(outputs)), key=lambda index: len(outputs[index].shape or ()) > 0)
    old = outputs[place]
    shape = edit.add("Slice", ones.outputs[0], np.array([0]), np.array([int(old.shape != ir.Shape([]))]))
    new = edit.add("Expand", old, shape)
    new.name, new.type, new.shape, old.name = old.name, old.type, old.shape, f"{old.name}_unchecked"
    outputs[place] = new


def refuse_first(graph: ir.Graph) -> None:
    """onnxruntime starts with what the last nodes need. Or else a layer might fail first, less clearly."""
    following = {node for node in graph if conditions.REFUSAL in (node.name or "")}
    if not following:
        return
    for node in list(graph):
        if node in following or following.intersection(node.predecessors()):
            following.add(node)
            graph.remove(node)
            graph.append(node)
