"""Serving throughput: N one-thread copies at once, beside one copy with N threads."""

import random
from collections.abc import Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from harness.core import Arrays, VariantError, machine
from harness.core.options import Options
from harness.evaluate.processes import Loadable, VariantProcess, load_together, open_processes
from harness.evaluate.timing import calls, schedule
from harness.records import Cell, Serving

WINDOW_SECONDS, WINDOW_CALLS = 0.05, 4


def measure_serving(
    loadable: Loadable, feeds: Mapping[int, Arrays], cores: int, seconds: float, options: Options
) -> list[Serving]:
    """Raises the variant's error, if it fails."""
    chosen, rows = machine.allowed_cores()[:cores], []
    with open_processes([loadable] * (cores + 1), options.timeout) as processes:
        threaded, *copies = processes
        load_together([threaded], cores)
        load_together(copies, 1)
        for process, own in zip(processes, [chosen, *([core] for core in chosen)], strict=True):
            process.pin(own)
        for batch in [batch for batch in feeds if loadable.file.serves(Cell(batch, 1))]:
            warm_ups = [process.call(calls.warm_up, batch, feeds[batch]) for process in processes]
            window = max(WINDOW_SECONDS, WINDOW_CALLS * warm_ups[-1].steady_call if warm_ups[-1] else 0)
            serve, order = partial(_samples_per_second, batch, window), random.Random(options.seed)
            teams = (tuple(copies), (threaded,))
            passes = schedule.alternate(teams, serve, seconds / len(feeds), order, perf_counter)
            by_copies, by_threads = (float(np.median([each[team] for each in passes])) for team in teams)
            rates: dict[str, Any] = {"copies_per_second": by_copies, "threads_per_second": by_threads}
            rows.append(Serving(variant=loadable.file.name, batch=batch, cores=cores, **rates))
    return rows


def _samples_per_second(batch: int, window: float, team: Sequence[VariantProcess]) -> float:
    replies = [process.submit(calls.time_slice, batch, schedule.LEAD_IN_SECONDS, window) for process in team]
    total = 0.0
    for process, reply in zip(team, replies, strict=True):
        if (answer := process.wait(reply)) is None:
            raise process.error or VariantError()
        total += batch * 1e9 / float(np.frombuffer(answer[0], np.float32).mean())
    return total
