"""Workers in which candidate files are run, and timed side by side. A crash costs only that file."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import NamedTuple

from harness.core import Arrays, VariantError, machine
from harness.evaluate.processes import Loadable, VariantProcess, open_processes
from harness.evaluate.timing import calls, schedule, stats
from harness.evaluate.timing.visits import visitor
from harness.optimize.search.contest import Contests
from harness.records import Cell, VariantFile
from harness.runtimes import held
from harness.runtimes.base import Target, Variant

# The first calls after a file is loaded are the noisiest, so a duel takes more time where calls take more.
DUEL_SECONDS, DUEL_CALLS, LONGEST_DUEL = 0.05, 100, 0.25
CONTEST_SECONDS = 6  # past this, one that is still open after six duels is lost
FEWEST_PASSES, FEWEST_SLOW_PASSES = 3, 2
CHAMPION, CHALLENGER, BASELINE = range(3)  # the workers that usually hold them


class Runnable(NamedTuple):
    loader: str
    target: Target


class Contest(NamedTuple):
    speedup: float | None = None  # of the challenger over the baseline, measured directly
    gain: float | None = None  # over the champion, where it surely has one
    first_look: float | None = None  # over the champion, in the first duel


def _clean_speedup(passes: stats.Round, file: Runnable, over: Runnable) -> float | None:
    ratio = stats.speedup([passes], str(file), str(over))
    return None if ratio is None or ratio.disturbed else ratio.value


def _answer[R](process: VariantProcess, answer: R | None) -> R:
    if answer is None or process.error:
        raise VariantError(str(process.error))
    return answer


class PairTimer:
    def __init__(self, variant: Variant, timeout: float, stack: ExitStack, extra_seconds: float) -> None:
        """`extra_seconds` is what it may spend on passes that other programs spoil."""
        self.variant, self.timeout, self.stack, self.extra_seconds = variant, timeout, stack, extra_seconds
        self.order = random.Random(0)
        self._processes: dict[int, VariantProcess] = {}
        self._contests: dict[Cell, Contests] = defaultdict(Contests)

    def _start(self, sides: Iterable[int]) -> None:
        if missing := [side for side in sides if side not in self._processes or self._processes[side].error]:
            empty = [Loadable(VariantFile(name=str(side)), self.variant, Target()) for side in missing]
            started = self.stack.enter_context(open_processes(empty, self.timeout))
            self._processes |= dict(zip(missing, started, strict=True))

    def _holding(self, side: int, file: Runnable, threads: int) -> VariantProcess:
        self._start([side])
        process = self._processes[side]
        process.pin(machine.allowed_cores())
        process.call(held.load_unless_held, *file, threads)
        return process

    def free_memory(self) -> None:
        """The workers start again when they are needed."""
        while self._processes:
            self._processes.popitem()[1].worker.close()

    def outputs(self, file: Runnable, feed: Arrays) -> Arrays:
        process = self._holding(CHALLENGER, file, machine.usable_cores())
        return _answer(process, process.call(held.run, [feed])).outputs[0]

    def attempt(self, side: int, file: Runnable, feed: Arrays) -> Arrays | str:
        process = self._holding(side, file, machine.usable_cores())
        return _answer(process, process.call(held.attempt, feed))

    def time_round(
        self, files: Mapping[int, Runnable], cell: Cell, feed: Arrays, seconds: float
    ) -> stats.Round:
        """`files` says which worker takes which. The slices are named after them."""
        self._start(files)
        processes, times = [self._holding(side, file, cell.threads) for side, file in files.items()], {}
        for process in processes:
            process.pin(machine.allowed_cores()[: cell.threads])
            warm_up = _answer(process, process.call(calls.warm_up, cell.batch, feed, brief=True))
            times[process.key] = warm_up.steady_call
        passes = FEWEST_SLOW_PASSES if min(times.values()) > calls.BRIEF_PAST else FEWEST_PASSES
        seconds = max(seconds, min(DUEL_CALLS * min(times.values()), LONGEST_DUEL))
        seconds = max(seconds, passes * sum(map(schedule.slice_cost, times.values())))
        visit = visitor(processes, {cell: times}, self.order)
        allowed = self.extra_seconds / 2
        played, extra = schedule.play_round([(cell, seconds)], list(times), visit, allowed, perf_counter, {})
        self.extra_seconds -= extra
        for process in processes:
            _answer(process, played)
        return [{str(files[int(key)]): taken for key, taken in each.items()} for each in played[cell]]

    def speedup(self, baseline: Runnable, file: Runnable, cell: Cell, feed: Arrays) -> float | None:
        """From one short round, or None if that was spoiled."""
        passes = self.time_round({BASELINE: baseline, CHALLENGER: file}, cell, feed, DUEL_SECONDS)
        return _clean_speedup(passes, file, baseline)

    def contest(
        self, baseline: Runnable, champion: Runnable, challenger: Runnable, cell: Cell, feed: Arrays
    ) -> Contest:
        rounds: list[stats.Round] = []

        def duel(swapped: bool) -> float:
            sides = (CHALLENGER, CHAMPION) if swapped else (CHAMPION, CHALLENGER)
            files = dict(zip(sides, (champion, challenger), strict=True))
            if not rounds and champion != baseline:
                files[BASELINE] = baseline
            rounds.append(self.time_round(files, cell, feed, DUEL_SECONDS))
            return math.log(_clean_speedup(rounds[-1], challenger, champion) or 1)  # spoiled: no gain

        deadline = perf_counter() + CONTEST_SECONDS
        gain = self._contests[cell].gain(duel, lambda: perf_counter() < deadline)
        first_look = _clean_speedup(rounds[0], challenger, champion)
        return Contest(_clean_speedup(rounds[0], challenger, baseline), gain, first_look)

    def race(
        self, entrants: Sequence[Runnable], cell: Cell, feed: Arrays, seconds: float
    ) -> list[stats.Round]:
        """Rounds in which each file moves on to the next worker, so that none keeps a worker's luck."""
        rounds: list[stats.Round] = []
        names, share = list(map(str, entrants)), seconds / schedule.FEWEST_ROUNDS
        while len(rounds) < schedule.FEWEST_ROUNDS or (
            self.extra_seconds > share and schedule.needs_another_round(rounds, names)
        ):
            start, extra = perf_counter(), self.extra_seconds
            files = {(place + len(rounds)) % len(entrants): file for place, file in enumerate(entrants)}
            rounds.append(self.time_round(files, cell, feed, share))
            if len(rounds) > schedule.FEWEST_ROUNDS:
                self.extra_seconds = extra - (perf_counter() - start)
        return schedule.judged(rounds, names)
