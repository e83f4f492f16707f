"""A whole timing run: rounds of fresh workers, each round timing every batch size and thread count."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter

from harness import progress
from harness.arrays import Arrays
from harness.measure import machine, schedule, stats
from harness.measure.bench import WarmUp
from harness.measure.lanes import Cell, Contender, Lane, in_groups, load_together, open_lanes
from harness.options import Options

LoadedHook = Callable[[list[Lane], int], None]


@dataclass
class Measurement:
    rounds: dict[Cell, list[stats.Round]]
    seconds: float = 0  # spent on slices
    groups: int = 1
    notes: set[str] = field(default_factory=set)


def measure(
    contenders: Sequence[Contender],
    feeds: Mapping[int, Arrays],
    cells: Sequence[Cell],
    seconds: float,
    options: Options,
    on_loaded: LoadedHook | None = None,
    rounds: int | None = None,
) -> Measurement:
    """Time the contenders, paired against the first. `on_loaded` sees each first loaded copy."""
    return _Session(contenders, feeds, cells, options, on_loaded).run(seconds, rounds)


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
        self.cores = machine.allowed_cores()
        self.measurement = Measurement({cell: [] for cell in cells})
        self.round = 0
        self.pass_seconds = 0.0
        self.hook_seconds = 0.0

    def run(self, seconds: float, rounds: int | None) -> Measurement:
        groups = in_groups(self.contenders, self.options.max_memory)
        self.measurement.groups = len(groups)
        planned = rounds or schedule.MOST_ROUNDS // 2  # until the first round shows what starting costs
        while self.round < planned and any(c.result.runs for c in self.contenders):
            progress.tick(
                f"Timing: {self.measurement.seconds:.0f} of {seconds:.0f} s, round {self.round + 1}"
            )
            start, timed_before = perf_counter(), self.measurement.seconds
            shares = schedule.share_time((seconds - timed_before) / (planned - self.round), self._doubts())
            for past in self.measurement.rounds.values():
                past.append([])
            for group in groups:
                self._run_group(group, {cell: share / len(groups) for cell, share in shares.items()})
            if self.round == 0 and rounds is None:
                start_up = perf_counter() - start - self.measurement.seconds - self.hook_seconds
                planned = schedule.count_rounds(seconds, start_up, self.pass_seconds)
            self.round += 1
        return self.measurement

    def _doubts(self) -> dict[Cell, float]:
        if self.round < 2 or len(self.cells) == 1:
            return dict.fromkeys(self.cells, 1.0)
        keys = [c.key for c in self.contenders if c.result.runs]
        return {
            cell: stats.doubt(past, keys, self.options.max_slowdown)
            for cell, past in self.measurement.rounds.items()
        }

    def _run_group(self, group: list[Contender], shares: dict[Cell, float]) -> None:
        running = [contender for contender in group if contender.result.runs]
        # Started in a new order each round: the order decides who gets which memory pages.
        started = self.order.sample(running, len(running))
        with open_lanes(started, self.options.timeout, self.order.randrange(2**32)) as lanes:
            for threads in sorted({cell.threads for cell in self.cells}):
                cells = [cell for cell in self.cells if cell.threads == threads]
                entered = [lane for lane in lanes if any(lane.contender.enters(cell) for cell in cells)]
                call_seconds = self._get_ready(entered, cells)
                costs = {cell: sum(map(schedule.slice_cost, call_seconds[cell].values())) for cell in cells}
                self.pass_seconds += sum(costs.values())
                for cell, seconds in schedule.visits(
                    {cell: shares[cell] for cell in cells}, costs, self.order
                ):
                    self._time_cell(cell, entered, call_seconds[cell], seconds)
                if self.round == 0 and self.on_loaded:
                    start = perf_counter()
                    self.on_loaded(sorted(entered, key=lambda lane: running.index(lane.contender)), threads)
                    self.hook_seconds += perf_counter() - start
                for lane in entered:  # so that the next loads, which are not timed, can use every core
                    lane.pin(self.cores)

    def _get_ready(self, lanes: list[Lane], cells: list[Cell]) -> dict[Cell, dict[str, float]]:
        """Load, pin and warm up. Returns the rough seconds of a call."""
        threads = cells[0].threads
        first_core = self.round % len(self.cores) if threads == 1 else 0
        cores = self.cores[first_core : first_core + threads]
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

    def _time_cell(
        self, cell: Cell, lanes: list[Lane], call_seconds: dict[str, float], seconds: float
    ) -> None:
        players = {lane.key: lane for lane in lanes if lane.key in call_seconds}

        def play(key: str) -> stats.Slice | None:
            taken = players[key].time_slice(cell.batch, call_seconds[key])
            if taken and taken.waited is None:
                self.measurement.notes.add("This system does not tell when another program took the CPU.")
            return taken

        start = perf_counter()
        self.measurement.rounds[cell][-1] += schedule.alternate(
            list(players), play, seconds, self.order, perf_counter
        )
        self.measurement.seconds += perf_counter() - start
