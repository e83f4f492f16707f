"""Two workers in which candidate files are run and timed in pairs. A crash costs only that file."""

import math
import random
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any

from harness.arrays import Arrays
from harness.errors import VariantError
from harness.measure import machine, schedule, stats
from harness.measure.lanes import Cell, Contender, Lane, open_lanes
from harness.parity.varied import Attempt
from harness.records.variants import VariantResult
from harness.runtimes.base import Target

DUEL_SECONDS = 0.05
FEWEST_PASSES = 3
MOST_DUELS = 6
FIRST_NOISE = 0.005
SURE_ERRORS, PLAINLY_FASTER = 2, 1.4


class Arena:
    def __init__(self, loader: str, timeout: float, stack: ExitStack) -> None:
        self.loader, self.timeout, self.stack = loader, timeout, stack
        self.order = random.Random(0)
        self._lanes: dict[int, Lane] = {}
        self._squared_differences: dict[Cell, list[float]] = {}
        self._loaded: dict[int, tuple[Path, int]] = {}

    def _call(self, lane: Lane, function: str, *arguments: Any) -> Any:
        answer = lane.call(function, *arguments)
        if not lane.open:
            raise VariantError(str(lane.contender.result.reason))
        return answer

    def _lane(self, side: int, path: Path, threads: int) -> Lane:
        if side not in self._lanes or not self._lanes[side].open:
            contender = Contender(VariantResult(name=str(side), status="ok"), self.loader, Target())
            (self._lanes[side],) = self.stack.enter_context(open_lanes([contender], self.timeout))
            self._loaded.pop(side, None)
        lane = self._lanes[side]
        if self._loaded.get(side) != (path, threads):
            lane.pin(machine.allowed_cores())
            self._call(lane, "load", self.loader, Target(path), threads)
            lane.pin(machine.allowed_cores()[:threads])
            self._loaded[side] = (path, threads)
        return lane

    def rest(self) -> None:
        """Gives up the workers' memory. They start again when they are needed."""
        while self._lanes:
            self._lanes.popitem()[1].worker.close()

    def outputs(self, path: Path, feeds: list[Arrays]) -> Iterator[Arrays]:
        lane = self._lane(1, path, machine.usable_cores())
        for feed in feeds:
            yield self._call(lane, "run", [feed])[0][0]

    def attempt(self, side: int, path: Path) -> Attempt:
        return lambda feed: self._call(self._lane(side, path, machine.usable_cores()), "attempt", feed)

    def duel(self, first: Path, second: Path, cell: Cell, feed: Arrays) -> float:
        """The speed of the second file over that of the first."""
        lanes = {str(side): self._lane(side, path, cell.threads) for side, path in enumerate((first, second))}
        calls = {
            key: self._call(lane, "warm_up", cell.batch, feed).steady_call for key, lane in lanes.items()
        }
        seconds = max(DUEL_SECONDS, FEWEST_PASSES * sum(map(schedule.slice_cost, calls.values())))
        passes = schedule.alternate(
            list(lanes),
            lambda key: lanes[key].time_slice(cell.batch, calls[key]),
            seconds,
            self.order,
            perf_counter,
        )
        ratio = stats.speedup([passes], "1", "0")
        if ratio is None or not all(lane.open for lane in lanes.values()):
            raise VariantError(next(str(x.contender.result.reason) for x in lanes.values() if not x.open))
        return ratio.value

    def contest(self, first: Path, second: Path, cell: Cell, feed: Arrays) -> float:
        """As `duel`, repeated while in doubt. A gain that stays in doubt counts as none.

        The files change workers each time, and so get other memory: for some models that alone moves 5%.
        """
        logs: list[float] = []
        squares = self._squared_differences.setdefault(cell, [FIRST_NOISE**2])
        while len(logs) < MOST_DUELS:
            swapped = len(logs) % 2
            ratio = self.duel(*((second, first) if swapped else (first, second)), cell, feed)
            logs.append(-math.log(ratio) if swapped else math.log(ratio))
            squares += [(logs[-1] - logs[-2]) ** 2 / 2] if swapped else []
            mean, error = statistics.fmean(logs), math.sqrt(statistics.fmean(squares) / len(logs))
            if mean < (0 if len(logs) > 1 else -error) or mean > (
                SURE_ERRORS * error if swapped else math.log(PLAINLY_FASTER)
            ):
                return math.exp(mean)
        return math.exp(mean) if mean > error else 1.0
