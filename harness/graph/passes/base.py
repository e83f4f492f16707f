"""What a rewrite provides, and the two ways to write one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from harness.graph.edit import settings, sizes
from harness.graph.tidy import tidy


class Move(NamedTuple):
    """One use of a rewrite."""

    rewrite: str
    node: str | None = None  # None for the whole graph
    way: Any = None


class Site(NamedTuple):
    """Nodes of one shape, which are changed together: alone, each might gain too little to measure."""

    nodes: list[str]
    ways: Sequence[Any]  # the likeliest first


@dataclass(frozen=True)
class Rewrite:
    name: str
    run: Callable[[ir.Model, Move], ir.Model | None]  # None where nothing matches
    describe: Callable[[Any], str]  # one of its ways
    sites: Callable[[ir.Model], list[Site]] = lambda _: []  # none, if it changes the whole graph
    exact: bool = False  # if not, parity is checked again
    standard: bool = False  # if not, it is for onnxruntime's own operators
    needs: tuple[str, ...] = ()  # whole-graph rewrites that come with it
    local: bool = False  # it can save no more time than its own layers take
    largest_batch: float = math.inf  # at which it could gain
    # The seconds that each of these ways would save at a node, at a batch size and thread count.
    savings: Callable[[ir.Node, Sequence[Any], int, int], list[float]] | None = None


def throughout(
    name: str,
    description: str,
    apply: Callable[[ir.Model], ir.Model | None],
    standard: bool = True,
    **details: Any,
) -> Rewrite:
    """A change to a whole graph, which keeps its function up to rounding."""
    return Rewrite(name, lambda model, _: apply(model), lambda _: description, standard=standard, **details)


def at_each_node(change: Callable[[ir.Node], bool]) -> Callable[[ir.Model], ir.Model | None]:
    """For `throughout`, from a change that says whether it matched at a node."""

    def apply(model: ir.Model) -> ir.Model | None:
        matches = sum(map(change, list(model.graph)))
        tidy(model)
        return model if matches else None

    return apply


def at_one_node(
    name: str,
    ways: Callable[[ir.Node], Sequence[Any]],
    apply: Callable[[ir.Node, Any], None],
    describe: Callable[[Any], str],
    exact: bool = True,
    **details: Any,
) -> Rewrite:
    """A change to an INT8 graph. `ways` says how it could be made at a node, if at all."""

    def sites(model: ir.Model) -> list[Site]:
        alike: dict[str, Site] = {}
        for node in model.graph:
            if found := list(ways(node)):
                kind = repr((node.op_type, [sizes(value) for value in node.inputs], settings(node), found))
                alike.setdefault(kind, Site([], found)).nodes.append(str(node.name))
        return list(alike.values())

    def run(model: ir.Model, move: Move) -> ir.Model | None:
        node = next((node for node in model.graph if node.name == move.node), None)
        if node is None or move.way not in ways(node):
            return None
        apply(node, move.way)
        tidy(model)
        return model

    return Rewrite(name, run, describe, sites, exact, **details)
