"""The one variant that a worker holds. It imports no runtime but that one."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

from harness.core import Arrays, process_facts
from harness.core.imports import resolve_for_good
from harness.runtimes.base import Runner, Target


@dataclass(frozen=True)
class Held:
    runner: Runner
    origin: tuple[str, Target, int]
    calls: dict[int, Callable[[], Any]] = field(default_factory=dict)  # ready to be timed, by batch size

    @property
    def target(self) -> Target:
        return self.origin[1]


class Ran(NamedTuple):
    outputs: list[Arrays]
    seconds: float  # of the quickest call


_held: list[Held] = []


def current() -> Held:
    return _held[0]


def import_runtime(names: Sequence[str]) -> int | None:
    """Returns the memory that the runtime takes with no model."""
    for name in names:
        resolve_for_good(name)
    return process_facts.memory("VmRSS")


def load(loader: str, target: Target, threads: int) -> tuple[float, bool]:
    """Returns the seconds that it took, and whether the variant compiles for each shape."""
    _held.clear()  # with its thread pool
    start = perf_counter()
    runner = resolve_for_good(loader)(target, threads)
    _held.append(Held(runner, (loader, target, threads)))
    return perf_counter() - start, runner.specialize is not None


def load_unless_held(loader: str, target: Target, threads: int) -> None:
    if not _held or current().origin != (loader, target, threads):
        load(loader, target, threads)


def run(feeds: list[Arrays]) -> Ran:
    runner, outputs, quickest = current().runner, [], float("inf")
    with runner.context():
        for feed in feeds:
            call = runner.bind(feed)
            start = perf_counter()
            result = call()
            quickest = min(quickest, perf_counter() - start)
            outputs.append(copy.deepcopy(runner.read(result)))  # a runtime may reuse its buffers
    return Ran(outputs, quickest)


def attempt(feed: Arrays) -> Arrays | str:
    return current().runner.attempt(feed)
