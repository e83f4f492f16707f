"""A whole timing run: rounds of fresh workers, each round timing every batch size and thread count."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter

from harness import progress
from harness.arrays import Arrays
from harness.measure import machine, schedule, stats
from harness.measure.bench import WarmUp
from harness.measure.lanes import Cell, Contender, Lane, in_groups, load_together, open_lanes, visitor
from harness.options import Options

LoadedHook = Callable[[list[Lane], int], None]
# From here up, an interpreter's luck is lost in a call, and that of memory pages averages out.
LONG_CALL_SECONDS, MANY_WEIGHT_BYTES = 0.002, 32 * 2**20


@dataclass
class Measurement:
    rounds: dict[Cell, list[stats.Round]]
    seconds: float = 0  # spent on slices
    extra_seconds: float = 0  # spent on what was run again, with its starting and loading
    groups: int = 1
    notes: set[str] = field(default_factory=set)


def measure(
    contenders: Sequence[Contender],
    feeds: Mapping[int, Arrays],
    cells: Sequence[Cell],
    seconds: float,
    options: Options,
    on_loaded: LoadedHook | None = None,
) -> Measurement:
    """Time the contenders, paired against the first. `on_loaded` sees each first loaded copy."""
    session = _Session(contenders, feeds, cells, options, on_loaded)
    with session.workers:
        return session.run(seconds)


class _Session:
    def __init__(
        self,
        contenders: Sequence[Contender],
        feeds: Mapping[int, Arrays],
        cells: Sequence[Cell],
        options: Options,
        on_loaded: LoadedHook | None,
    ) -> None:
        self.contenders = [c for c in contenders if any(c.enters(cell) for cell in cells)]
        self.feeds, self.cells, self.options, self.on_loaded = feeds, sorted(cells), options, on_loaded
        self.order = random.Random(options.seed)
        self.cores, self.alike_cores = machine.allowed_cores(), machine.cores_of_one_kind()
        self.groups = in_groups(self.contenders, options.max_memory)
        self.measurement = Measurement({cell: [] for cell in cells}, groups=len(self.groups))
        self.workers, self.lanes = ExitStack(), list[Lane]()
        self.round = 0
        self.pass_seconds = self.hook_seconds = self.extra_allowed = 0.0
        self.quickest_call = math.inf

    def run(self, seconds: float) -> Measurement:
        measurement, self.extra_allowed = self.measurement, schedule.extra_seconds(seconds)
        planned = schedule.MOST_ROUNDS // 2  # until the first round shows what starting costs
        start_up = 0.0
        while self.round < planned and self._players():
            done = measurement.seconds - measurement.extra_seconds
            progress.tick(f"Timing: {done:.0f} of {seconds:.0f} s, round {self.round + 1}")
            start_up = self._run_round(
                schedule.share_time((seconds - done) / (planned - self.round), self._doubts())
            )
            if self.round <= 2:  # the second can be quicker to start
                planned = schedule.count_rounds(seconds, start_up, self.pass_seconds / self.round)
        share = seconds / planned / len(self.cells)
        while (owed := self._owed()) and start_up + share * len(owed) <= self._extra_left:
            progress.tick(f"Timing: round {self.round + 1}, in place of a spoiled one")
            start, before = perf_counter(), measurement.extra_seconds
            measurement.extra_seconds += start_up + share * len(owed)  # not for its second tries
            self._run_round(dict.fromkeys(owed, share))
            measurement.extra_seconds = before + perf_counter() - start
        for cell, rounds in measurement.rounds.items():
            measurement.rounds[cell] = schedule.judged(rounds, self._players())
        return measurement

    @property
    def _extra_left(self) -> float:
        return self.extra_allowed - self.measurement.extra_seconds

    def _players(self) -> list[str]:
        return [contender.key for contender in self.contenders if contender.result.runs]

    def _owed(self) -> list[Cell]:
        rounds, players = self.measurement.rounds, self._players()
        return [cell for cell in self.cells if schedule.needs_another_round(rounds[cell], players)]

    def _run_round(self, shares: dict[Cell, float]) -> float:
        """Returns the seconds that it took to start."""
        start, timed = perf_counter(), self.measurement.seconds + self.hook_seconds
        for cell in shares:
            self.measurement.rounds[cell].append([])
        for group in self.groups:
            self._run_group(group, {cell: share / len(self.groups) for cell, share in shares.items()})
        self.round += 1
        return perf_counter() - start - (self.measurement.seconds + self.hook_seconds - timed)

    def _doubts(self) -> dict[Cell, float]:
        if self.round < 2 or len(self.cells) == 1:
            return dict.fromkeys(self.cells, 1.0)
        players = self._players()
        return {
            cell: stats.doubt(schedule.judged(past, players), players, self.options.max_slowdown)
            for cell, past in self.measurement.rounds.items()
        }

    def _start(self, running: list[Contender]) -> list[Lane]:
        """Fresh processes, unless they are slow to start and calls are so long that a fresh load will do."""
        # A compiler would count the new shapes against its limit, and then give up without a word.
        can_stay = len(self.groups) == 1 and not any(lane.compiles for lane in self.lanes)
        is_slow_to_start = any(c.target.module and c.weight_bytes >= MANY_WEIGHT_BYTES for c in running)
        if not (self.lanes and can_stay and is_slow_to_start and self.quickest_call >= LONG_CALL_SECONDS):
            self.workers.close()
            seed = self.order.randrange(2**32)
            started = self.order.sample(running, len(running))
            lanes = open_lanes(started, self.options.timeout, seed, may_fork=self.round > 0)
            self.lanes = self.workers.enter_context(lanes)
        # In a new order each round: the order decides who gets which memory pages.
        return self.order.sample(self.lanes, len(self.lanes))

    def _run_group(self, group: list[Contender], shares: dict[Cell, float]) -> None:
        lanes = self._start([contender for contender in group if contender.result.runs])
        for threads in sorted({cell.threads for cell in shares}):
            own = {cell: share for cell, share in shares.items() if cell.threads == threads}
            entered = [lane for lane in lanes if any(map(lane.contender.enters, own))]
            self._time_cells(entered, own)
            if self.round == 0 and self.on_loaded:
                start = perf_counter()
                self.on_loaded(sorted(entered, key=lambda lane: group.index(lane.contender)), threads)
                self.hook_seconds += perf_counter() - start
            for lane in entered:  # so that the next loads, which are not timed, can use every core
                lane.pin(self.cores)

    def _get_ready(self, lanes: list[Lane], cells: list[Cell]) -> dict[Cell, dict[str, float]]:
        """Load, pin and warm up. Returns the rough seconds of a call."""
        threads = cells[0].threads
        cores = (
            self.cores[:threads] if threads > 1 else [self.alike_cores[self.round % len(self.alike_cores)]]
        )
        call_seconds: dict[Cell, dict[str, float]] = {cell: {} for cell in cells}
        first_loads = [lane for lane in lanes if lane.contender.result.load_ms is None]
        load_together((lane for lane in lanes if lane not in first_loads), threads)
        for lane in lanes:
            loaded = None
            if lane in first_loads:  # alone, because this load is timed
                lane.submit_load(threads)
                loaded = lane.loaded()
            if lane.pin(cores) is False:
                self.measurement.notes.add("This system cannot pin a process, so variants ran on any core.")
            warm_ups = []
            for cell in filter(lane.contender.enters, cells):
                each = lane.contender.result.seconds_per_sample
                patience = lane.patience(each and each * cell.batch)
                if warm_up := lane.call("warm_up", cell.batch, self.feeds[cell.batch], timeout=patience):
                    warm_ups.append(warm_up)
                    call_seconds[cell][lane.key] = warm_up.steady_call
                    self.quickest_call = min(self.quickest_call, warm_up.steady_call)
            if loaded is not None and warm_ups:
                self._record_start_up(lane, loaded, warm_ups)
        return call_seconds

    def _record_start_up(self, lane: Lane, load_seconds: float, warm_ups: list[WarmUp]) -> None:
        result = lane.contender.result
        result.load_ms = 1e3 * load_seconds
        result.first_result_ms = 1e3 * (load_seconds + warm_ups[0].first_call)
        if lane.compiles:
            result.compile_ms = 1e3 * (load_seconds + sum(w.first_call - w.steady_call for w in warm_ups))
        result.peak_memory_bytes = warm_ups[-1].peak_bytes
        if result.peak_memory_bytes is None or lane.runtime_bytes is None:
            self.measurement.notes.add("This system does not give a process's peak memory.")
        else:
            result.model_memory_bytes = result.peak_memory_bytes - lane.runtime_bytes

    def _time_cells(self, lanes: list[Lane], shares: dict[Cell, float]) -> None:
        """All are of one thread count."""
        call_seconds, measurement = self._get_ready(lanes, list(shares)), self.measurement
        costs = {cell: sum(map(schedule.slice_cost, call_seconds[cell].values())) for cell in shares}
        self.pass_seconds += sum(costs.values())
        visit = visitor(lanes, call_seconds, self.order)
        start, planned = perf_counter(), schedule.visits(shares, costs, self.order)
        # Half of what is left, so that a later round can outlast a disturbance too.
        played, extra = schedule.play_round(
            planned, self._players(), visit, self._extra_left / 2, perf_counter, measurement.rounds
        )
        measurement.seconds += perf_counter() - start
        measurement.extra_seconds += extra
        for cell, passes in played.items():
            measurement.rounds[cell][-1] += passes
            if any(each.waited is None for one in passes[:1] for each in one.values()):
                measurement.notes.add("This system does not tell when another program took the CPU.")
