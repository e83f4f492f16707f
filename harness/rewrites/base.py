"""What a rewrite provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from harness.graph.tidy import tidy


@dataclass(frozen=True)
class Rewrite:
    """A change at one node."""

    name: str
    ways: Callable[[ir.Node], Sequence[Any]]  # how it could be made there, the likeliest first; or nothing
    apply: Callable[[ir.Node, Any], None]
    describe: Callable[[Any], str]
    exact: bool = True  # if not, parity is checked again


@dataclass(frozen=True)
class GraphRewrite:
    """A change throughout an FP32 graph, which keeps its function up to rounding."""

    description: str
    apply: Callable[[ir.Model], ir.Model | None]  # None where nothing matches
    standard: bool = True  # if not, it brings in operators that only onnxruntime has


def at_each_node(change: Callable[[ir.Node], bool]) -> Callable[[ir.Model], ir.Model | None]:
    """A graph rewrite, from a change that says whether it matched at a node."""

    def apply(model: ir.Model) -> ir.Model | None:
        matches = sum(map(change, list(model.graph)))
        tidy(model)
        return model if matches else None

    return apply
