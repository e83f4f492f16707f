"""A node is named "layer/Operator", so that profiles and options can speak of the model's layers."""

from collections import Counter
from collections.abc import Callable, Iterable

import onnx_ir as ir

from harness.core import InputError, nearest


def layer_of(node_name: str) -> str:
    return node_name.rpartition("/")[0].strip("/") or node_name


def name_after_layers(model: ir.Model, layer: Callable[[ir.Node], str]) -> None:
    uses: Counter[str] = Counter()
    for node in model.graph.all_nodes():
        name = f"{layer(node)}/{node.op_type}".lstrip("/")
        node.name = f"{name}_{uses[name]}" if uses[name] else name
        uses[name] += 1


def nodes_in_layers(node_names: Iterable[str], layers: Iterable[str]) -> list[str]:
    """The nodes that these names mean: a node itself, a layer, or all below a layer."""
    names, chosen = list(node_names), []
    for layer in layers:
        below = (f"{layer}/", f"{layer}.")
        found = [name for name in names if name == layer or name.lstrip("/").startswith(below)]
        if not found:
            known = dict.fromkeys(map(layer_of, names))
            raise InputError(f"no layer is named {layer!r}; {nearest(layer, known)}")
        chosen += found
    return chosen
