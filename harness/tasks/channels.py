"""Each channel of an output on its own scale, so that a large one cannot hide a small one."""

import math

import numpy as np

from harness.core import Array
from harness.records import EXACT_DB

CHANNEL_ALLOWANCE = 10  # times --atol: a small channel carries the rounding of the large values behind it
# Shares of --atol that rounding takes whatever a channel's size. A ReLU's channel can be almost shut.
CLIPPED_ROUNDING, ROUNDING = 0.1, 0.01
PROBABILITY_ROUNDING, PROBABILITY_SHARE = 2**-22, 0.01  # runtimes' sigmoids are right to about the first


def decibels(signal: float, noise: float) -> float:
    if noise <= 0:
        return EXACT_DB
    return min(EXACT_DB, max(-EXACT_DB, 10 * math.log10(max(signal / noise, 1e-300))))


class ChannelTally:
    def __init__(self, count: int) -> None:
        self.values, self.total, self.squares, self.noise, self.max_error = np.zeros((5, count))
        self.scale = np.zeros(count)
        self.lowest, self.lowest_found = np.full((2, count), np.inf)

    def add(self, reference: Array, output: Array, counted: Array, others: tuple[int, ...]) -> None:
        """Values that are not counted are zero in both."""
        error = np.abs(output - reference)
        self.values += counted.sum(others)
        self.total += reference.sum(others)
        self.squares += np.square(reference).sum(others)
        self.noise += np.square(error).sum(others)
        self.max_error = np.maximum(self.max_error, error.max(others))
        self.scale = np.maximum(self.scale, np.abs(reference).max(others))
        self.lowest = np.minimum(self.lowest, reference.min(others, where=counted, initial=np.inf))
        self.lowest_found = np.minimum(self.lowest_found, output.min(others, where=counted, initial=np.inf))

    @property
    def variance(self) -> Array:
        return self.squares - self.total**2 / np.maximum(self.values, 1)

    def _rounding_share(self, output_scale: float) -> Array:
        is_clipped = (self.lowest == 0) & (self.lowest_found >= 0)
        return np.where(is_clipped, CLIPPED_ROUNDING * output_scale, ROUNDING * min(output_scale, 1))

    def _unavoidable(self, output_scale: float) -> float:
        are_probabilities = output_scale <= 1 and min(self.lowest.min(), self.lowest_found.min()) >= 0
        return min(PROBABILITY_ROUNDING, PROBABILITY_SHARE * output_scale) if are_probabilities else 0

    def needed_tolerance(self, output_scale: float) -> Array:
        """The --atol at which each channel would pass as FP32."""
        own = CHANNEL_ALLOWANCE * self.scale + self._rounding_share(output_scale)
        error = np.where(self.max_error > self._unavoidable(output_scale), self.max_error, 0)
        return error / np.maximum(np.minimum(own, output_scale), 1e-150)

    def beyond_rounding(self, output_scale: float, atol: float) -> Array:
        """Whether each channel's error is more than FP32 arithmetic explains."""
        rounding = atol * (self._rounding_share(output_scale) + ROUNDING * self.scale)
        return self.max_error > np.maximum(rounding, self._unavoidable(output_scale))
