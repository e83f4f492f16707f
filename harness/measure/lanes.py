"""A lane is the parent's handle on one variant in one worker. A failure closes that lane alone."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from time import perf_counter, sleep
from typing import Any, NamedTuple

import numpy as np

from harness import limits
from harness.errors import HarnessError, Unavailable
from harness.measure import bench, machine, schedule, stats
from harness.records.variants import VariantResult
from harness.runtimes.base import Target
from harness.runtimes.registry import ORT_LOADER
from harness.worker import launch
from harness.worker.environment import KEEP_FREED_MEMORY
from harness.worker.process import Worker

CALLS_KEPT_PER_SLICE = 256
REST_SECONDS = 0.02  # after which a host may give idle cores another place
HUNG_PAST_SECONDS, HUNG_PAST_FACTOR = 30.0, 200
TORCH_RUNTIME = "harness.runtimes.torch_eager"
RUNTIME_BYTES = 300 * 2**20
COPIES_OF_WEIGHTS = 3  # the file, the runtime's packed copy, and room for activations


class Cell(NamedTuple):
    batch: int
    threads: int


@dataclass
class Contender:
    """A variant that is ready to load. What is learned about it goes into `result`."""

    result: VariantResult
    loader: str
    target: Target
    weight_bytes: int = 0

    @property
    def key(self) -> str:
        return self.result.key

    @property
    def shared_imports(self) -> tuple[str, ...]:
        """Those of a runtime that is safe to fork until it has run."""
        if self.loader.startswith("harness.runtimes.torch"):
            return bench.__name__, *bench.imports(self.target, TORCH_RUNTIME)
        return (bench.__name__, self.loader) if self.loader == ORT_LOADER else ()

    def enters(self, cell: Cell) -> bool:
        return self.result.runs and self.result.serves(cell)


class Lane:
    def __init__(self, contender: Contender, worker: Worker) -> None:
        self.contender, self.worker, self.key = contender, worker, contender.key
        self.runtime_bytes: int | None = None
        self.compiles = False

    @property
    def open(self) -> bool:
        return self.contender.result.runs

    def submit(self, function: str, *arguments: Any) -> None:
        if self.open:
            self.worker.resume()
            self.worker.submit(
                function if ":" in function else f"harness.measure.bench:{function}", *arguments
            )

    def result(self, timeout: float | None = None) -> Any:
        """The answer, or None after a failure. The worker then stays suspended, with all its threads."""
        if not self.open:
            return None
        try:
            answer = self.worker.result(timeout)
        except HarnessError as error:
            self.contender.result.status = "skipped" if isinstance(error, Unavailable) else "failed"
            self.contender.result.reason = str(error)
            self.worker.close()
            return None
        self.worker.suspend()
        return answer

    def call(self, function: str, *arguments: Any, timeout: float | None = None) -> Any:
        self.submit(function, *arguments)
        return self.result(timeout)

    def pin(self, cores: list[int]) -> bool | None:
        return self.call("harness.measure.facilities:pin", cores)

    def patience(self, expected_seconds: float | None) -> float | None:
        """How long work may take before the worker counts as hung."""
        if expected_seconds is None or self.compiles:
            return self.worker.timeout
        return min(
            self.worker.timeout or math.inf, max(HUNG_PAST_SECONDS, HUNG_PAST_FACTOR * expected_seconds)
        )

    def time_slice(self, batch: int, call_seconds: float) -> stats.Slice | None:
        patience = self.patience(call_seconds)
        answer = self.call(
            "time_slice", batch, schedule.lead_in(call_seconds), schedule.SLICE_SECONDS, timeout=patience
        )
        if answer is None:
            return None
        times = np.frombuffer(answer[0], np.float32) / 1e9
        kept = times[:: 1 + len(times) // CALLS_KEPT_PER_SLICE].copy()
        return stats.Slice(float(np.median(times)), kept, len(times), waited=answer[1])

    def submit_load(self, threads: int) -> None:
        self.submit("load", self.contender.loader, self.contender.target, threads)

    def loaded(self) -> float | None:
        """Waits for that load, and returns the seconds that it took."""
        seconds, self.compiles = self.result() or (None, False)
        return seconds


@contextmanager
def open_lanes(
    contenders: Sequence[Contender],
    timeout: float,
    hash_seed: int = 0,
    timed: bool = True,
    may_fork: bool = True,
) -> Iterator[list[Lane]]:
    """A fresh process for each contender, with its runtime imported. A fork's memory cannot be measured."""
    # One hash seed for all gives their interpreters the same luck with dictionary layout.
    environment = {"PYTHONHASHSEED": str(hash_seed), "OPENBLAS_NUM_THREADS": "1"}
    environment["HF_HUB_OFFLINE"] = "1"  # the model is in the cache by now, and must not change mid-run
    environment |= {} if timed else KEEP_FREED_MEMORY
    by_imports: dict[tuple[str, ...], list[int]] = {(): []}
    for place, contender in enumerate(contenders):
        by_imports.setdefault(contender.shared_imports if may_fork else (), []).append(place)
    with ExitStack() as workers:
        lanes: dict[int, Lane] = {}
        for modules, places in by_imports.items():
            children = launch.start_copies(len(places), modules, environment, timeout)
            for place, child in zip(places, children, strict=True):
                lane = lanes[place] = Lane(contenders[place], workers.enter_context(Worker(timeout, child)))
                lane.submit("import_runtime", lane.contender.loader, lane.contender.target)
        for lane in lanes.values():
            lane.runtime_bytes = lane.result(max(timeout, 120))
        yield [lanes[place] for place in sorted(lanes)]


def load_together(lanes: Iterable[Lane], threads: int) -> None:
    lanes = list(lanes)
    for lane in lanes:
        lane.submit_load(threads)
    for lane in lanes:
        lane.loaded()


def visitor(
    lanes: Sequence[Lane], call_seconds: Mapping[Cell, Mapping[str, float]], order: random.Random
) -> schedule.Visit[Cell]:
    """For `schedule.play_round`. `call_seconds` has the rough time of each lane that is warmed up."""
    cores = machine.cores_of_one_kind()

    def visit(cell: Cell, seconds: float, again: bool, quick: Mapping[str, float]) -> stats.Round:
        def rest_if_slowed(one: stats.Pass) -> None:
            # Just after a rest, threads wait for their cores to wake. Another one would keep that up.
            awake = all(taken.had_cpu for taken in one.values())
            if cell.threads > 1 and awake and stats.is_slowed(one, quick):
                sleep(REST_SECONDS)

        if again and cell.threads == 1:  # another core may be free
            core = order.choice(cores)
            for lane in lanes:
                lane.pin([core])
        calls = call_seconds[cell]
        players = {lane.key: lane for lane in lanes if lane.key in calls and lane.open}
        return schedule.alternate(
            list(players),
            lambda key: players[key].time_slice(cell.batch, calls[key]),
            seconds,
            order,
            perf_counter,
            rest_if_slowed,
        )

    return visit


def in_groups(contenders: Sequence[Contender], max_memory_gib: float | None) -> list[list[Contender]]:
    """Groups that fit in memory. Each starts with the first contender, against which it is paired."""
    room = max_memory_gib * limits.GIB if max_memory_gib else 0.8 * machine.available_memory()
    first, *others = contenders
    groups = [[first]]
    for contender in others:
        needed = sum(RUNTIME_BYTES + COPIES_OF_WEIGHTS * c.weight_bytes for c in (*groups[-1], contender))
        if needed > room and len(groups[-1]) > 1:
            groups.append([first])
        groups[-1].append(contender)
    return groups
