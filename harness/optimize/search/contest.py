"""Whether one file is faster than another. A search asks this hundreds of times, so luck must not pass.

It starts no process, so it is tested on simulated timings.
"""

import itertools
import math
import statistics
from collections.abc import Callable

WORTH_KEEPING, PROMISING = math.log(1.01), math.log(1.1)
MOST_CONFIRMATIONS = 3
SURE_ERRORS = 3.5  # a file that is no faster passes less than once in a thousand times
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

    def gain(self, duel: Duel) -> float | None:
        """The speedup, if it is confirmed. The duels that made it look promising do not count for that."""
        sides = itertools.cycle((False, True))

        def next_duel() -> float:
            return duel(next(sides))

        if not self._is_promising(next_duel):
            return None
        logs: list[float] = []
        for _ in range(MOST_CONFIRMATIONS):
            logs += [next_duel(), next_duel()]
            self._differences.append(abs(logs[-1] - logs[-2]))
            # By the median, since one wild duel would carry a mean.
            centre = min(logs) if len(logs) == 2 else statistics.median(logs)
            if min(logs) <= 0 or statistics.fmean(logs) < WORTH_KEEPING:
                return None
            if centre > SURE_ERRORS * self._deviation / math.sqrt(len(logs)):
                return math.exp(statistics.median(logs))
        return None
