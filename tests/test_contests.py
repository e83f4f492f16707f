"""Contests and the last timing, on simulated and recorded timings."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.evaluate.timing import stats
from harness.graph.quantization.quantizer import Recipe
from harness.optimize.search.candidate import FP32, Candidate
from harness.optimize.search.cell_search import Finalists
from harness.optimize.search.confirmation import Confirmation
from harness.optimize.search.contest import Contests
from harness.optimize.search.stages import Outcome
from harness.optimize.search.state import Change, SearchState
from harness.records.variants import Cell


def noisy_duel(random, gain, deviation, worker_bias=0.0):
    """One duel in twenty is wild."""

    def duel(swapped):
        noise = random.normal(0, deviation * (8 if random.random() < 0.05 else 1))
        return math.log(gain) + noise + (worker_bias if swapped else -worker_bias)

    return duel


@pytest.mark.parametrize(("deviation", "worker_bias"), [(0.003, 0), (0.01, 0), (0.03, 0), (0.005, -0.03)])
def test_a_search_among_forty_rewrites_that_change_nothing_keeps_none(deviation, worker_bias):
    def keeps_any(seed):
        contests, duel = Contests(), noisy_duel(np.random.default_rng(seed), 1, deviation, worker_bias)
        return any(contests.gain(duel) for _ in range(40))

    assert np.mean([keeps_any(seed) for seed in range(300)]) <= 0.05


@pytest.mark.parametrize(("gain", "deviation"), [(1.02, 0.003), (1.05, 0.01), (1.2, 0.03)])
def test_a_real_gain_is_kept_at_its_size(gain, deviation):
    contests, duel = Contests(), noisy_duel(np.random.default_rng(0), gain, deviation)
    kept = list(filter(None, (contests.gain(duel) for _ in range(200))))
    assert len(kept) >= 180
    assert np.median(kept) == pytest.approx(gain, abs=deviation)


def test_a_gain_of_twice_the_noise_is_mostly_kept():
    contests, duel = Contests(), noisy_duel(np.random.default_rng(0), 1.03, 0.015)
    assert sum(contests.gain(duel) is not None for _ in range(200)) >= 150


@pytest.mark.parametrize(("call", "threads"), [("15 us", 1), ("15 us", 2), ("5 ms", 1), ("5 ms", 2)])
def test_recorded_duels_keep_no_copy_and_most_gains_of_five_percent(call, threads):
    table = pd.read_csv(Path(__file__).with_name("recorded") / "duels.csv", comment="#")
    table = table[(table["call"] == call) & (table["threads"] == threads)]

    def kept(column, seed):
        contests, random, logs = Contests(), np.random.default_rng(seed), np.log(table[column].to_numpy())
        return sum(contests.gain(lambda _: random.choice(logs)) is not None for _ in range(20))

    assert np.mean([kept("over_copy", seed) > 0 for seed in range(200)]) <= 0.05
    assert np.mean([kept("over_slower", seed) for seed in range(50)]) > 10


FUSED, INT8 = Candidate(graph_rewrites=("attention",)), Candidate(None, ("attention",), Recipe())
MENDED, PACKED = INT8.with_recipe(bias_correction=True), INT8.with_recipe(float_layers=("a",))


def confirmed(times):
    exact = SearchState(FP32, "FP32")
    exact.advance(Change("fuse", FUSED, 1.3))
    lossy = exact.branch()
    for change in (
        Change("quantize", INT8, math.inf),
        Change("mend", MENDED, gain_db=3),
        Change("pack", PACKED, 1.5),
    ):
        lossy.advance(change)
    random, names = np.random.default_rng(0), {candidate: repr(candidate) for candidate in times}

    def one_pass():
        return {
            names[c]: stats.Slice(t * random.lognormal(0, 0.005), np.ones(1), 1) for c, t in times.items()
        }

    rounds = [[one_pass() for _ in range(10)] for _ in range(4)]
    return Confirmation(
        Outcome(Finalists(exact, lossy), [], [], "a reason"), Cell(1, 1), rounds, names, [], {PACKED}, None
    )


@pytest.mark.parametrize(
    ("fused", "packed", "expected"),
    [(0.8, 0.5, [PACKED, FUSED, FP32]), (0.8, 0.78, [FUSED, FP32]), (1.02, 0.99, [FP32])],
)
def test_the_last_timing_decides_and_a_lossy_file_needs_five_percent(fused, packed, expected):
    assert [line.best for line in confirmed({FP32: 1, FUSED: fused, PACKED: packed}).choices()] == expected


def test_the_steps_are_those_of_the_last_timing_and_multiply_to_its_speedup():
    line = confirmed({FP32: 1}).outcome.own.lossy
    assert line.milestones(2) == [PACKED, MENDED]
    steps = line.steps({MENDED: 2, PACKED: 2.2})
    assert [(step.change, step.gain) for step in steps] == [
        ("fuse; quantize", 2),
        ("mend", None),
        ("pack", 1.1),
    ]
