"""One visit to a batch size and thread count: real processes take their slices in turn."""

import random
from collections.abc import Mapping
from time import perf_counter, sleep

import numpy as np

from harness.core import machine
from harness.evaluate.processes import VariantProcess
from harness.evaluate.timing import calls, schedule, stats
from harness.records import Cell

CALLS_KEPT_PER_SLICE = 256
REST_SECONDS = 0.02  # after which a host may give idle cores another place


def _time_slice(process: VariantProcess, batch: int, call_seconds: float) -> stats.Slice | None:
    reply = process.submit(calls.time_slice, batch, schedule.lead_in(call_seconds), schedule.SLICE_SECONDS)
    if (answer := process.wait(reply, call_seconds)) is None:
        return None
    times = np.frombuffer(answer[0], np.float32) / 1e9
    kept = times[:: 1 + len(times) // CALLS_KEPT_PER_SLICE].copy()
    return stats.Slice(float(np.median(times)), kept, len(times), waited=answer[1])


def visitor(
    processes: list[VariantProcess], call_seconds: dict[Cell, dict[str, float]], order: random.Random
) -> schedule.Visit[Cell]:
    """For `schedule.play_round`. `call_seconds` has the rough time of each one that is warmed up."""
    cores = machine.cores_of_one_kind()

    def visit(cell: Cell, seconds: float, again: bool, quick: Mapping[str, float]) -> stats.Round:
        times = call_seconds[cell]
        ready = {process.key: process for process in processes if process.key in times and not process.error}

        def take_slice(key: str) -> stats.Slice | None:
            return _time_slice(ready[key], cell.batch, times[key])

        def rest_if_slowed(one: stats.Pass) -> None:
            # Just after a rest, threads wait for their cores to wake. Another one would keep that up.
            awake = all(taken.had_cpu for taken in one.values())
            if cell.threads > 1 and awake and stats.is_slowed(one, quick):
                sleep(REST_SECONDS)

        if again and cell.threads == 1:  # another core may be free
            core = order.choice(cores)
            for process in processes:
                process.pin([core])
        return schedule.alternate(list(ready), take_slice, seconds, order, perf_counter, rest_if_slowed)

    return visit
