"""Named tensors as the dicts and lists that a `forward` takes. `batch.image` and `scales.0` are in those."""

from collections.abc import Mapping, Sequence
from typing import Any


def _grouped(flat: Mapping[str, Any]) -> dict[str, Any]:
    groups: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        head, _, rest = name.partition(".")
        groups.setdefault(head, {})[rest] = value
    return {head: inside[""] if "" in inside else _container(inside) for head, inside in groups.items()}


def _container(flat: Mapping[str, Any]) -> Any:
    parts = _grouped(flat)
    return [parts[key] for key in sorted(parts, key=int)] if all(map(str.isdecimal, parts)) else parts


def nested(flat: Mapping[str, Any], required: Sequence[str], optional: Sequence[str]) -> dict[str, Any]:
    """By parameter. Where the only required one is not among the names, it takes them all as a dict."""
    parameters = {*required, *optional}
    loose = {name: value for name, value in flat.items() if name.partition(".")[0] not in parameters}
    arguments = _grouped({name: value for name, value in flat.items() if name not in loose})
    if len(required) == 1 and required[0] not in arguments:
        return {required[0]: loose} | arguments
    return arguments | loose
