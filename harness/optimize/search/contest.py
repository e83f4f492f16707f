"""Whether one file is faster than another. A search asks this hundreds of times, so luck must not pass.

It starts no process, so it is tested on simulated timings.
"""

import itertools
import math
import statistics
from collections.abc import Callable

WORTH_KEEPING, PROMISING = math.log(1.01), math.log(1.1)
MOST_DUELS = 16  # that confirm a gain
DUELS_PER_LOSS = 6
SURE_ERRORS = 3.8  # a file that is no faster passes less than once in a thousand times
FIRST_DIFFERENCES = (0.01, 0.01)  # until there are measured ones
MEDIAN_DIFFERENCE = 0.954  # between two normal values, in deviations

# The logarithm of the challenger's speedup, with the two files in their first workers or in each other's.
# Each swap loads them into other memory: for some models that alone moves 5%.
Duel = Callable[[bool], float]


class Contests:
    """At one batch size and thread count, where it learns how much two duels of the same files differ."""

    def __init__(self) -> None:
        self._differences = list(FIRST_DIFFERENCES)

    @property
    def _deviation(self) -> float:
        """Taken larger while it rests on few differences."""
        return statistics.median(self._differences) / MEDIAN_DIFFERENCE * (1 + 5 / len(self._differences))

    def _is_promising(self, duel: Callable[[], float]) -> bool:
        if (first := duel()) < -self._deviation or first > PROMISING:
            return first > 0
        second = duel()
        self._differences.append(abs(first - second))
        return (first + second) / 2 > WORTH_KEEPING

    def gain(self, duel: Duel, has_time: Callable[[], bool] = lambda: True) -> float | None:
        """The speedup, if it is confirmed. The duels that made it look promising do not count for that."""
        sides = itertools.cycle((False, True))

        def next_duel() -> float:
            return duel(next(sides))

        if not self._is_promising(next_duel):
            return None
        logs: list[float] = []
        while len(logs) < MOST_DUELS and (len(logs) < DUELS_PER_LOSS or has_time()):
            logs += [next_duel(), next_duel()]
            self._differences.append(abs(logs[-1] - logs[-2]))
            median = statistics.median(logs)  # one wild duel would carry a mean
            error, last_error = (self._deviation / math.sqrt(count) for count in (len(logs), MOST_DUELS))
            is_sure = (min(logs) if len(logs) == 2 else median) > max(WORTH_KEEPING, SURE_ERRORS * error)
            if is_sure and sum(each <= 0 for each in logs) <= len(logs) // DUELS_PER_LOSS:
                return math.exp(median)
            if median < max(WORTH_KEEPING, SURE_ERRORS * last_error - error):  # it will hardly get there
                return None
        return None
