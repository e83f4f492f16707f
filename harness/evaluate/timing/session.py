"""A whole timing run: rounds of fresh workers, each round timing every batch size and thread count."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import perf_counter

from harness.core import Arrays, HarnessError, machine, progress
from harness.core.options import Options
from harness.evaluate.processes import Loadable, VariantProcess, in_groups, load_together, open_processes
from harness.evaluate.timing import calls, schedule, stats
from harness.evaluate.timing.visits import visitor
from harness.records import Cell, StartUp

LoadedHook = Callable[[list[VariantProcess], int], None]
# From here up, an interpreter's luck is lost in a call, and that of memory pages averages out.
LONG_CALL_SECONDS, MANY_WEIGHT_BYTES = 0.002, 32 * 2**20


@dataclass
class Measurement:
    rounds: dict[Cell, list[stats.Round]]
    seconds: float = 0  # spent on slices
    extra_seconds: float = 0  # spent on what was run again, with its starting and loading
    groups: int = 1
    notes: set[str] = field(default_factory=set)
    start_ups: dict[str, StartUp] = field(default_factory=dict)
    errors: dict[str, HarnessError] = field(default_factory=dict)  # of those that dropped out


def measure(
    loadables: Sequence[Loadable],
    feeds: Mapping[int, Arrays],
    cells: Sequence[Cell],
    seconds: float,
    options: Options,
    on_loaded: LoadedHook | None = None,
) -> Measurement:
    """Time the loadables, paired against the first. `on_loaded` sees each first loaded copy."""
    session = _Session(loadables, feeds, cells, options, on_loaded)
    with session.workers:
        return session.run(seconds)


class _Session:
    def __init__(
        self,
        loadables: Sequence[Loadable],
        feeds: Mapping[int, Arrays],
        cells: Sequence[Cell],
        options: Options,
        on_loaded: LoadedHook | None,
    ) -> None:
        self.loadables = [each for each in loadables if any(map(each.file.serves, cells))]
        self.feeds, self.cells, self.options, self.on_loaded = feeds, sorted(cells), options, on_loaded
        self.order = random.Random(options.seed)
        self.cores, self.alike_cores = machine.allowed_cores(), machine.cores_of_one_kind()
        self.groups = in_groups(self.loadables, options.max_memory)
        self.measurement = Measurement({cell: [] for cell in cells}, groups=len(self.groups))
        self.workers, self.processes = ExitStack(), list[VariantProcess]()
        self.round = 0
        self.pass_seconds = self.hook_seconds = self.extra_allowed = 0.0
        self.quickest_call = math.inf

    def run(self, seconds: float) -> Measurement:
        measurement, self.extra_allowed = self.measurement, schedule.extra_seconds(seconds)
        planned = schedule.MOST_ROUNDS // 2  # until the first round shows what starting costs
        start_up = 0.0
        while self.round < planned and self._running():
            done = measurement.seconds - measurement.extra_seconds
            progress.tick(f"Timing: {done:.0f} of {seconds:.0f} s, round {self.round + 1}")
            this_round = (seconds - done) / (planned - self.round)
            start_up = self._run_round(schedule.share_time(this_round, self._doubts()))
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
            measurement.rounds[cell] = schedule.judged(rounds, self._running())
        return measurement

    @property
    def _extra_left(self) -> float:
        return self.extra_allowed - self.measurement.extra_seconds

    def _running(self) -> list[str]:
        return [loadable.key for loadable in self.loadables if loadable.key not in self.measurement.errors]

    def _owed(self) -> list[Cell]:
        rounds, running = self.measurement.rounds, self._running()
        return [cell for cell in self.cells if schedule.needs_another_round(rounds[cell], running)]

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
        running = self._running()
        judged = {cell: schedule.judged(past, running) for cell, past in self.measurement.rounds.items()}
        return {cell: stats.doubt(past, running, self.options.max_slowdown) for cell, past in judged.items()}

    def _start(self, running: list[Loadable]) -> list[VariantProcess]:
        """Fresh processes, unless they are slow to start and calls are so long that a fresh load will do."""
        # A compiler would count the new shapes against its limit, and then give up without a word.
        can_stay = len(self.groups) == 1 and not any(process.compiles for process in self.processes)
        is_slow_to_start = any(c.target.module and c.weight_bytes >= MANY_WEIGHT_BYTES for c in running)
        if not (self.processes and can_stay and is_slow_to_start and self.quickest_call >= LONG_CALL_SECONDS):
            self.workers.close()
            seed = self.order.randrange(2**32)
            started = self.order.sample(running, len(running))
            processes = open_processes(started, self.options.timeout, seed, may_fork=self.round > 0)
            self.processes = self.workers.enter_context(processes)
        # In a new order each round: the order decides who gets which memory pages.
        return self.order.sample(self.processes, len(self.processes))

    def _run_group(self, group: list[Loadable], shares: dict[Cell, float]) -> None:
        processes = self._start([each for each in group if each.key not in self.measurement.errors])
        for threads in sorted({cell.threads for cell in shares}):
            own = {cell: share for cell, share in shares.items() if cell.threads == threads}
            entered = [process for process in processes if any(map(process.serves, own))]
            self._time_cells(entered, own)
            if self.round == 0 and self.on_loaded:
                start = perf_counter()
                self.on_loaded(sorted(entered, key=lambda process: process.loadable is not group[0]), threads)
                self.hook_seconds += perf_counter() - start
            for process in entered:  # so that the next loads, which are not timed, can use every core
                process.pin(self.cores)
        self.measurement.errors |= {process.key: process.error for process in processes if process.error}

    def _get_ready(self, processes: list[VariantProcess], cells: list[Cell]) -> dict[Cell, dict[str, float]]:
        """Load, pin and warm up. Returns the rough seconds of a call."""
        threads = cells[0].threads
        this_rounds_core = self.alike_cores[self.round % len(self.alike_cores)]
        cores = self.cores[:threads] if threads > 1 else [this_rounds_core]
        call_seconds: dict[Cell, dict[str, float]] = {cell: {} for cell in cells}
        started = self.measurement.start_ups
        load_together([process for process in processes if process.key in started], threads)
        for process in processes:
            load_seconds = None
            if process.key not in started:  # alone, because this load is timed
                (load_seconds,) = load_together([process], threads)
            if process.pin(cores) is False:
                self.measurement.notes.add("This system cannot pin a process, so variants ran on any core.")
            warm_ups, each = [], process.loadable.seconds_per_sample
            for cell in filter(process.serves, cells):
                reply = process.submit(calls.warm_up, cell.batch, self.feeds[cell.batch])
                if warm_up := process.wait(reply, each and each * cell.batch):
                    warm_ups.append(warm_up)
                    call_seconds[cell][process.key] = warm_up.steady_call
                    self.quickest_call = min(self.quickest_call, warm_up.steady_call)
            if load_seconds is not None and warm_ups:
                started[process.key] = self._start_up(process, load_seconds, warm_ups)
        return call_seconds

    def _start_up(
        self, process: VariantProcess, load_seconds: float, warm_ups: list[calls.WarmUp]
    ) -> StartUp:
        compiling = load_seconds + sum(each.first_call - each.steady_call for each in warm_ups)
        peak, runtime = warm_ups[-1].peak_bytes, process.runtime_bytes
        if peak is None or runtime is None:
            self.measurement.notes.add("This system does not give a process's peak memory.")
        return StartUp(
            load_ms=1e3 * load_seconds,
            first_result_ms=1e3 * (load_seconds + warm_ups[0].first_call),
            compile_ms=1e3 * compiling if process.compiles else None,
            peak_memory_bytes=peak,
            model_memory_bytes=peak - runtime if peak and runtime else None,
        )

    def _time_cells(self, processes: list[VariantProcess], shares: dict[Cell, float]) -> None:
        """All are of one thread count."""
        call_seconds, measurement = self._get_ready(processes, list(shares)), self.measurement
        costs = {cell: sum(map(schedule.slice_cost, call_seconds[cell].values())) for cell in shares}
        self.pass_seconds += sum(costs.values())
        visit = visitor(processes, call_seconds, self.order)
        start, planned = perf_counter(), schedule.visits(shares, costs, self.order)
        # Half of what is left, so that a later round can outlast a disturbance too.
        allowed, earlier = self._extra_left / 2, measurement.rounds
        played, extra = schedule.play_round(planned, self._running(), visit, allowed, perf_counter, earlier)
        measurement.seconds += perf_counter() - start
        measurement.extra_seconds += extra
        for cell, passes in played.items():
            measurement.rounds[cell][-1] += passes
            if any(each.waited is None for one in passes[:1] for each in one.values()):
                measurement.notes.add("This system does not tell when another program took the CPU.")
