"""For runtimes that compile: code of its own for each timed shape, as a deployment at that shape has."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from harness.core import Arrays
from harness.runtimes.base import Runner

Bind = Callable[[Arrays], Callable[[], Any]]


def compiling_runner(
    compile_for: Callable[[Arrays | None], Bind], read: Callable[[Any], Arrays], context: Any = nullcontext
) -> Runner:
    """`compile_for` is given inputs of the one shape to serve, or None for any shape."""
    compiled: dict[Any, Bind] = {}

    def shapes(feed: Arrays) -> Any:
        return tuple(array.shape for array in feed.values())

    def specialize(feed: Arrays) -> None:
        if shapes(feed) not in compiled:
            compiled[shapes(feed)] = compile_for(feed)

    def bind(feed: Arrays) -> Callable[[], Any]:
        if shapes(feed) not in compiled and None not in compiled:
            compiled[None] = compile_for(None)
        return (compiled.get(shapes(feed)) or compiled[None])(feed)

    return Runner(bind, read, context, specialize)
