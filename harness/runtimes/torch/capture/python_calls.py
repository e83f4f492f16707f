"""Python's own functions, made to follow a size that they would otherwise turn into a constant."""

import builtins
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from harness.runtimes.torch.loading.user_code import is_library

_ABSENT = object()


def namespaces(model: torch.nn.Module) -> list[dict[str, Any]]:
    """The globals of the files that define its layers, and of the user's other files."""
    kinds = {type(part) for part in model.modules() if not type(part).__module__.startswith("torch.")}
    found = [getattr(vars(base).get("forward"), "__globals__", {}) for kind in kinds for base in kind.__mro__]
    loaded = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    found += [x for x in loaded if isinstance(x.get("__file__"), str) and not is_library(x["__file__"])]
    own = {id(each): each for each in found if not each.get("__name__", "").startswith("torch.")}
    return list(own.values())


@contextmanager
def defining(namespace: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    before = namespace.get(name, _ABSENT)
    namespace[name] = value
    try:
        yield
    finally:
        namespace[name] = before
        if before is _ABSENT:
            del namespace[name]


def _length(value: Any) -> Any:
    return value.size(0) if isinstance(value, torch.Tensor) and value.ndim else len(value)


def _extreme(name: str, on_tensors: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def extreme(*values: Any, **settings: Any) -> Any:
        sizes = [value for value in values if isinstance(value, torch.Tensor)]
        whole = all(isinstance(value, int | torch.Tensor) for value in values)
        is_size = sizes and all(size.ndim == 0 and size.dtype == torch.int64 for size in sizes)
        if torch.jit.is_tracing() and len(values) == 2 and whole and is_size and not settings:
            return on_tensors(*(v if isinstance(v, torch.Tensor) else sizes[0] * 0 + v for v in values))
        return getattr(builtins, name)(*values, **settings)  # torch.export has its own

    return extreme


FOLLOWING = {"len": _length, "min": _extreme("min", torch.minimum), "max": _extreme("max", torch.maximum)}


@contextmanager
def following_sizes(model: torch.nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        for namespace in namespaces(model):
            for name in FOLLOWING.keys() - namespace.keys():
                stack.enter_context(defining(namespace, name, FOLLOWING[name]))
        yield
