"""How many samples a step can afford, for a model of any size."""

from typing import NamedTuple

ACTIVATIONS_PER_INPUT = 256  # roughly, the bytes that a run touches for each byte of input


class Budget(NamedTuple):
    total: float  # MACs, bytes or seconds, for all the samples together
    fewest: int
    most: int

    def count(self, cost_of_one: float) -> int:
        return int(min(max(self.total // cost_of_one if cost_of_one else self.most, self.fewest), self.most))
