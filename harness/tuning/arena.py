"""Workers in which candidate files are run, and timed side by side. A crash costs only that file."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from harness.arrays import Arrays
from harness.errors import VariantError
from harness.measure import bench, machine, schedule, stats
from harness.measure.lanes import Cell, Contender, Lane, open_lanes, visitor
from harness.parity.varied import Attempt
from harness.records.variants import VariantResult
from harness.runtimes.base import Target
from harness.tuning.contest import Contests

DUEL_SECONDS = 0.05
FEWEST_PASSES, FEWEST_SLOW_PASSES = 3, 2
CHAMPION, CHALLENGER, BASELINE = range(3)  # the workers that usually hold them


class Contest(NamedTuple):
    speedup: float | None = None  # of the challenger over the baseline, measured directly
    gain: float | None = None  # over the champion, where it surely has one


def _ratio(passes: stats.Round, file: Path, over: Path) -> stats.Ratio:
    ratio = stats.speedup([passes], str(file), str(over))
    assert ratio is not None
    return ratio


def _clean_value(ratio: stats.Ratio) -> float | None:
    return None if ratio.disturbed else ratio.value


class Arena:
    def __init__(self, loader: str, timeout: float, stack: ExitStack, extra_seconds: float) -> None:
        """`extra_seconds` is what it may spend on passes that other programs spoil."""
        self.loader, self.timeout, self.stack, self.extra_seconds = loader, timeout, stack, extra_seconds
        self.order = random.Random(0)
        self._lanes: dict[int, Lane] = {}
        self._contests: dict[Cell, Contests] = defaultdict(Contests)
        self._loaded: dict[int, tuple[Path, int]] = {}

    def _call(self, lane: Lane, function: str, *arguments: Any) -> Any:
        answer = lane.call(function, *arguments)
        if not lane.open:
            raise VariantError(str(lane.contender.result.reason))
        return answer

    def _start(self, sides: Iterable[int]) -> None:
        missing = [side for side in sides if side not in self._lanes or not self._lanes[side].open]
        contenders = [
            Contender(VariantResult(name=str(s), status="ok"), self.loader, Target()) for s in missing
        ]
        if missing:
            lanes = self.stack.enter_context(open_lanes(contenders, self.timeout))
            self._lanes |= dict(zip(missing, lanes, strict=True))
            self._loaded = {side: held for side, held in self._loaded.items() if side not in missing}

    def _lane(self, side: int, path: Path, threads: int) -> Lane:
        self._start([side])
        lane = self._lanes[side]
        if self._loaded.get(side) != (path, threads):
            lane.pin(machine.allowed_cores())
            self._call(lane, "load", self.loader, Target(path), threads)
            self._loaded[side] = (path, threads)
        return lane

    def rest(self) -> None:
        """Gives up the workers' memory. They start again when they are needed."""
        while self._lanes:
            self._lanes.popitem()[1].worker.close()

    def outputs(self, path: Path, feeds: list[Arrays]) -> Iterator[Arrays]:
        lane = self._lane(CHALLENGER, path, machine.usable_cores())
        for feed in feeds:
            yield self._call(lane, "run", [feed])[0][0]

    def attempt(self, side: int, path: Path) -> Attempt:
        return lambda feed: self._call(self._lane(side, path, machine.usable_cores()), "attempt", feed)

    def _round(self, files: Mapping[int, Path], cell: Cell, feed: Arrays, seconds: float) -> stats.Round:
        """`files` says which worker takes which. The slices are named by path."""
        self._start(files)
        lanes = [self._lane(side, path, cell.threads) for side, path in files.items()]
        cores = machine.allowed_cores()[: cell.threads]
        for lane in lanes:
            lane.pin(cores)
        calls = {lane.key: self._call(lane, "warm_up", cell.batch, feed, True).steady_call for lane in lanes}
        passes = FEWEST_SLOW_PASSES if min(calls.values()) > bench.BRIEF_PAST else FEWEST_PASSES
        seconds = max(seconds, passes * sum(map(schedule.slice_cost, calls.values())))
        visit = visitor(lanes, {cell: calls}, self.order)
        played, extra = schedule.play_round(
            [(cell, seconds)], list(calls), visit, self.extra_seconds / 2, perf_counter, {}
        )
        self.extra_seconds -= extra
        for lane in lanes:
            if not lane.open:
                raise VariantError(str(lane.contender.result.reason))
        return [{str(files[int(key)]): taken for key, taken in each.items()} for each in played[cell]]

    def speedup(self, baseline: Path, path: Path, cell: Cell, feed: Arrays) -> float | None:
        """From one short round, or None if that was spoiled."""
        passes = self._round({BASELINE: baseline, CHALLENGER: path}, cell, feed, DUEL_SECONDS)
        return _clean_value(_ratio(passes, path, baseline))

    def contest(self, baseline: Path, champion: Path, challenger: Path, cell: Cell, feed: Arrays) -> Contest:
        rounds: list[stats.Round] = []

        def duel(swapped: bool) -> float:
            sides = (CHALLENGER, CHAMPION) if swapped else (CHAMPION, CHALLENGER)
            files = dict(zip(sides, (champion, challenger), strict=True))
            files |= {} if rounds or champion == baseline else {BASELINE: baseline}
            rounds.append(self._round(files, cell, feed, DUEL_SECONDS))
            return math.log(_clean_value(_ratio(rounds[-1], challenger, champion)) or 1)  # spoiled: no gain

        gain = self._contests[cell].gain(duel)
        return Contest(_clean_value(_ratio(rounds[0], challenger, baseline)), gain)

    def race(self, paths: Sequence[Path], cell: Cell, feed: Arrays, seconds: float) -> list[stats.Round]:
        """Rounds in which each file moves on to the next worker, so that none keeps a worker's luck."""
        rounds: list[stats.Round] = []
        names, share = list(map(str, paths)), seconds / schedule.FEWEST_ROUNDS
        while len(rounds) < schedule.FEWEST_ROUNDS or (
            self.extra_seconds > share and schedule.needs_another_round(rounds, names)
        ):
            start, extra = perf_counter(), self.extra_seconds
            files = {(place + len(rounds)) % len(paths): path for place, path in enumerate(paths)}
            rounds.append(self._round(files, cell, feed, share))
            if len(rounds) > schedule.FEWEST_ROUNDS:
                self.extra_seconds = extra - (perf_counter() - start)
        return schedule.judged(rounds, names)
