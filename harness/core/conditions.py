"""Conditions on the sizes of free axes, as Python expressions such as `sequence <= 32`.

That one form is shown to people, stored in manifests, and compiled into ONNX and TorchScript.
"""

import ast
import functools
import math
from collections.abc import Iterable, Mapping
from types import CodeType

Sizes = Mapping[str, int]
BATCH = "batch"
ALWAYS = "True"
REFUSAL = "this file holds only for "  # starts the error that a file raises outside its range

FUNCTIONS = {"min": 2, "max": 2, "int": 1, "float": 1, "math.floor": 1, "math.ceil": 1}  # and their arity
NODES = (
    ast.Name, ast.Constant, ast.Load, ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub,
    ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod,
    ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE,
)  # fmt: skip
OPPOSITES: dict[type, type] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}
NAMESPACE = {"__builtins__": {}, "min": min, "max": max, "int": int, "float": float, "math": math}


def _parts(node: ast.AST) -> list[ast.AST]:
    """Raises ValueError for anything but arithmetic, so that a stored condition cannot run code."""
    if isinstance(node, ast.Call):
        known = FUNCTIONS.get(ast.unparse(node.func)) == len(node.args) and not node.keywords
        children: Iterable[ast.AST] = node.args
    else:
        known = isinstance(node, NODES) and isinstance(getattr(node, "value", 0), int | float)
        children = ast.iter_child_nodes(node)
    if not known:
        raise ValueError(f"{ast.unparse(node) or type(node).__name__} is not arithmetic on sizes")
    return [node, *(part for child in children for part in _parts(child))]


@functools.cache
def parse(condition: str) -> ast.expr:
    try:
        tree = ast.parse(condition, mode="eval").body
    except SyntaxError:
        raise ValueError(f"{condition} is not an expression") from None
    _parts(tree)
    return tree


@functools.cache
def _compiled(condition: str) -> CodeType:
    return compile(ast.Expression(parse(condition)), "<condition>", "eval")


def holds(condition: str, sizes: Sizes) -> bool:
    try:
        return bool(eval(_compiled(condition), NAMESPACE, sizes))
    except ArithmeticError:
        return False


@functools.cache
def axes_in(condition: str) -> frozenset[str]:
    return frozenset(part.id for part in _parts(parse(condition)) if isinstance(part, ast.Name))


def numbers_in(condition: str) -> set[int]:
    constants = [part.value for part in _parts(parse(condition)) if isinstance(part, ast.Constant)]
    return {value for value in constants if isinstance(value, int)}


def conjuncts(condition: str) -> list[str]:
    """The parts that all have to hold."""
    tree = parse(condition)
    if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
        return [part for value in tree.values for part in conjuncts(ast.unparse(value))]
    return [] if condition == ALWAYS else [ast.unparse(tree)]


def _joined(word: str, parts: list[str]) -> str:
    if len(parts) == 1:
        return parts[0]
    return f" {word} ".join(f"({part})" if isinstance(parse(part), ast.BoolOp) else part for part in parts)


def all_of(conditions: Iterable[str]) -> str:
    parts = dict.fromkeys(part for condition in conditions for part in conjuncts(condition))
    return _joined("and", list(parts)) or ALWAYS


def opposite(condition: str) -> str:
    tree = parse(condition)
    if isinstance(tree, ast.Compare) and len(tree.ops) == 1:
        return ast.unparse(ast.Compare(tree.left, [OPPOSITES[type(tree.ops[0])]()], tree.comparators))
    return f"not ({condition})"


def _leave_no_gap(options: list[set[str]]) -> bool:
    """Whether one of them holds, whichever way each part goes."""
    if not options or not all(options):
        return bool(options)
    part = min(options[0])
    return all(
        _leave_no_gap([option - {true} for option in options if false not in option])
        for true, false in ((part, opposite(part)), (opposite(part), part))
    )


def any_of(conditions: Iterable[str]) -> str:
    """What they all require stands once, in front."""
    options = [conjuncts(condition) for condition in conditions]
    shared = [part for part in options[0] if all(part in option for option in options)]
    rests = list(dict.fromkeys(all_of(part for part in option if part not in shared) for option in options))
    if _leave_no_gap([set(conjuncts(rest)) for rest in rests]):
        return all_of(shared)
    return all_of([*shared, _joined("or", rests)])


def describe_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{axis} {size}" for axis, size in sizes.items())
