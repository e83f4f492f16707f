"""Serving throughput: N one-thread copies at once, beside one copy with N threads."""

import random
from collections.abc import Mapping
from time import perf_counter

import numpy as np

from harness.arrays import Arrays
from harness.measure import machine, schedule
from harness.measure.lanes import Cell, Contender, load_together, open_lanes
from harness.options import Options
from harness.records.results import Serving

WINDOW_SECONDS, WINDOW_CALLS = 0.05, 4


def measure_serving(
    contender: Contender, feeds: Mapping[int, Arrays], cores: int, seconds: float, options: Options
) -> list[Serving]:
    chosen = machine.allowed_cores()[:cores]
    with open_lanes([contender] * (cores + 1), options.timeout) as (threaded, *copies):
        teams = {"threads": [threaded], "copies": copies}
        load_together([threaded], cores)
        load_together(copies, 1)
        for lane, own in zip([threaded, *copies], [chosen, *([core] for core in chosen)], strict=True):
            lane.pin(own)

        def serve(batch: int) -> Serving | None:
            warm_ups = [lane.call("warm_up", batch, feeds[batch]) for lane in (threaded, *copies)]
            if not all(warm_ups):
                return None
            window = max(WINDOW_SECONDS, WINDOW_CALLS * warm_ups[-1].steady_call)

            def play(team: str) -> float | None:
                for lane in teams[team]:
                    lane.submit("time_slice", batch, schedule.LEAD_IN_SECONDS, window)
                answers = [lane.result() for lane in teams[team]]
                if not all(answers):
                    return None
                return sum(
                    batch * 1e9 / float(np.frombuffer(times, np.float32).mean()) for times, _ in answers
                )

            order = random.Random(options.seed)
            passes = schedule.alternate(list(teams), play, seconds / len(feeds), order, perf_counter)
            if not contender.result.runs:
                return None
            return Serving(
                variant=contender.result.name,
                batch=batch,
                cores=cores,
                copies_per_second=float(np.median([each["copies"] for each in passes])),
                threads_per_second=float(np.median([each["threads"] for each in passes])),
            )

        served = [b for b in feeds if contender.enters(Cell(b, 1))]
        return [row for batch in served if (row := serve(batch))]
