"""The statistics on simulated and recorded timings, and the schedule on a fake clock."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.core import machine
from harness.evaluate.timing import calls, schedule, stats, verdict
from harness.evaluate.timing.session import Measurement
from harness.records.results import Machine
from harness.records.variants import Cell, Parity, VariantResult


def simulate(seed, true_times, rounds=12, passes=20, process_spread=0.006, watched=False):
    """Each process has a bias of its own; the machine drifts, and has bursts that double the time."""
    rng, result, level, burst = np.random.default_rng(seed), [], 0.0, False
    for _ in range(rounds):
        bias = {name: rng.normal(0, process_spread) for name in true_times}
        result.append([])
        for _ in range(passes):
            result[-1].append({})
            for name in rng.permutation(list(true_times)):
                level += rng.normal(0, 0.004)
                burst = burst != (rng.random() < (0.15 if burst else 0.05))
                time = (
                    true_times[name] * np.exp(level + bias[name] + rng.normal(0, 0.01)) * (2 if burst else 1)
                )
                result[-1][-1][name] = stats.Slice(
                    time, np.full(5, time), 5, float(burst) if watched else None
                )
    return result


def variant(name, sqnr_db=100):
    precision = "fp32" if sqnr_db >= 100 else "lower"
    parity = Parity(passed=True, sqnr_db=sqnr_db)
    return VariantResult(name=name, status="ok", precision=precision, parity=parity)


def slowed(passes, name, factor, waited=None):
    """One round, in which a variant took that many times as long."""
    return [
        each | {name: stats.Slice(factor * each[name].median, factor * each[name].calls, 5, waited)}
        for each in passes
    ]


def recommended(rounds, *variants):
    (choice,) = verdict.recommendations(Measurement({Cell(1, 1): rounds}), variants, variants[0].name, set())
    return choice


@pytest.mark.parametrize(("rounds", "watched"), [(4, False), (12, False), (12, True)])
def test_the_interval_holds_the_true_ratio_through_drift_and_bursts(rounds, watched):
    ratios = [
        stats.speedup(simulate(seed, {"a": 3, "b": 2}, rounds, watched=watched), "b", "a")
        for seed in range(150)
    ]
    assert np.mean([ratio.low <= 1.5 <= ratio.high for ratio in ratios]) >= 0.9
    assert np.percentile([abs(ratio.value / 1.5 - 1) for ratio in ratios], 90) < 0.01


def test_differences_between_processes_widen_the_interval():
    calm, varied = (simulate(0, {"a": 1, "b": 1}, passes=200, process_spread=spread) for spread in (0, 0.05))
    assert stats.speedup(varied, "b", "a").half_width > 5 * stats.speedup(calm, "b", "a").half_width


def test_the_gate_catches_five_percent_and_passes_a_copy():
    failed = Counter()
    for seed in range(40):
        measured = Measurement({Cell(1, 1): simulate(seed, {"a": 1, "copy": 1, "slow": 1.05})})
        timings = verdict.timings(measured, [variant(name) for name in ("a", "copy", "slow")], "a")
        failed.update(message.split()[0] for message in verdict.slowdowns(timings, 2))
    assert failed == {"slow": 40}


def test_a_tie_goes_to_the_variant_closer_to_the_reference():
    variants = [variant("base", 200), variant("fused", 110), variant("fp32", 130)]
    for time, expected in ((0.995, ("fp32", ["fused"])), (0.97, ("fused", []))):
        choice = recommended(simulate(1, {"base": 5, "fused": time, "fp32": 1}), *variants)
        assert (choice.variant, choice.too_close_to_call) == expected


@pytest.mark.parametrize(
    ("time", "expected"), [(0.995, ("fp32", "int8")), (0.96, ("fp32", "int8")), (0.92, ("int8", None))]
)
def test_a_lossy_variant_has_to_be_surely_five_percent_faster(time, expected):
    choice = recommended(simulate(1, {"fp32": 1, "int8": time}), variant("fp32"), variant("int8", 30))
    assert (choice.variant, choice.small_lossy_gain) == expected


@pytest.mark.parametrize("waited", [None, 0.9])
@pytest.mark.parametrize(("victim", "factor"), [("eager", 257), ("ort", 40), ("ort", 1.2)])
def test_one_bad_round_of_four_moves_neither_an_estimate_nor_a_time(victim, factor, waited):
    for seed in range(20):
        rounds = simulate(seed, {"eager": 155, "ort": 26}, 4)
        rounds[1] = slowed(rounds[1], victim, factor, waited)
        variants = variant("eager", 200), variant("ort")
        _, timing = verdict.timings(Measurement({Cell(1, 1): rounds}), variants, "eager")
        assert timing.speedup == pytest.approx(155 / 26, rel=0.02)
        assert timing.speedup_high < 1.12 * timing.speedup_low
        assert min(timing.process_us) <= timing.median_us <= max(timing.process_us)
        assert recommended(rounds, *variants).variant == "ort"
        assert schedule.needs_another_round(rounds, ["eager", "ort"])


def in_another_state(rounds, places, factors):
    for place in places:
        for name, factor in factors.items():
            rounds[place] = slowed(rounds[place], name, factor)
    return rounds


def steady(seed, count):
    rng = np.random.default_rng(seed)

    def one_pass():
        times = {"eager": 10 * rng.lognormal(0, 0.01), "ort": rng.lognormal(0, 0.01)}
        return {name: stats.Slice(time, np.full(5, time), 5) for name, time in times.items()}

    return [[one_pass() for _ in range(20)] for _ in range(count)]


def test_rounds_in_which_a_host_slows_variants_unevenly_do_not_count():
    for seed in range(10):
        rounds = in_another_state(steady(seed, 7), (0, 3, 4), {"eager": 1.2, "ort": 1.6})
        ratio = stats.speedup(schedule.judged(rounds, ["eager", "ort"]), "ort", "eager")
        assert (ratio.value, len(ratio.per_round)) == (pytest.approx(10, rel=0.02), 4)
        assert schedule.needs_another_round(rounds[:5], ["eager", "ort"])


def test_recorded_runs_agree_though_the_host_moved_their_cores_apart():
    table = pd.read_csv(Path(__file__).with_name("recorded") / "passes.csv", comment="#")
    names = list(table.columns[3:])

    def one_pass(row):
        return {name: stats.Slice(abs(row[name]), np.ones(1), 1, float(row[name] < 0)) for name in names}

    runs = [
        [list(map(one_pass, passes.to_dict("records"))) for _, passes in run.groupby("round")]
        for _, run in table.groupby("run")
    ]
    for name in names[1:]:
        ratios = [stats.speedup(schedule.judged(rounds, names), name, names[0]) for rounds in runs]
        usual = np.median([ratio.value for ratio in ratios])
        assert [ratio.value for ratio in ratios] == pytest.approx([usual] * len(runs), rel=0.04)
        assert all(ratio.half_width < 0.1 and not ratio.disturbed for ratio in ratios)
    assert max(stats.speedup(rounds, "ort-fp32", names[0]).half_width for rounds in runs) > 0.1


def test_a_lasting_load_that_hurts_one_variant_widens_the_interval():
    random, rounds = np.random.default_rng(0), steady(0, 8)
    rounds = [[slowed([one], "eager", 1 + random.exponential(0.08))[0] for one in each] for each in rounds]
    ratio = stats.speedup(rounds, "ort", "eager")
    assert ratio.low < 10 < stats.interval(np.log(ratio.per_round)).low


def test_a_machine_that_throttles_is_not_too_busy():
    evenly = in_another_state(steady(0, 5), range(1, 5), {"eager": 1.3, "ort": 1.3})
    assert not schedule.needs_another_round(evenly, ["eager", "ort"])
    unevenly = in_another_state(steady(0, 5), range(1, 5), {"eager": 1.2, "ort": 1.4})
    ratio = stats.speedup(schedule.judged(unevenly, ["eager", "ort"]), "ort", "eager")
    assert (ratio.disturbed, ratio.value) == (False, pytest.approx(10 * 1.2 / 1.4, rel=0.05))


def test_a_slow_model_gets_more_time_by_default():
    assert [schedule.default_seconds(1, [each] * 7, 2) for each in (1e-5, 0.01, 0.04, 3)] == [40, 40, 70, 120]


def test_wide_doubt_is_reported_and_does_not_name_the_slower_variant():
    rounds = simulate(0, {"eager": 1, "ort": 1}, 4)
    rounds = [
        slowed(each, "eager", factor) for each, factor in zip(rounds, (1.02, 1.3, 1.6, 2.4), strict=True)
    ]
    choice = recommended(rounds, variant("eager", 200), variant("ort"))
    assert (choice.variant, choice.too_close_to_call, choice.in_doubt) == ("ort", [], ["eager"])


def test_a_run_that_was_never_left_alone_is_marked_and_fails_the_gate():
    rounds = [slowed(each, "copy", 1, waited=0.5) for each in simulate(0, {"a": 1, "copy": 1}, 4)]
    timings = verdict.timings(Measurement({Cell(1, 1): rounds}), [variant("a"), variant("copy")], "a")
    assert [timing.disturbed for timing in timings] == [False, True]
    (failure,) = verdict.slowdowns(timings, 2)
    assert failure.startswith("copy could not be judged, because the machine was too busy")


def test_variants_that_never_met_are_compared_through_the_baseline():
    first, second = simulate(0, {"base": 4, "a": 2}), simulate(1, {"base": 4, "b": 1})
    rounds = [one + other for one, other in zip(first, second, strict=True)]
    assert stats.speedup(rounds, "b", "a", via="base").value == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(("passes", "given"), [(19, {50}), (20, {50, 90}), (200, {50, 90, 99})])
def test_a_percentile_needs_enough_calls(passes, given):
    assert stats.percentiles(simulate(0, {"a": 1}, 1, passes), "a").keys() == given


def test_more_time_goes_where_the_verdict_is_in_doubt():
    doubts = {
        name: stats.doubt(simulate(0, {"a": 1, "b": time}), ["a", "b"], None)
        for name, time in (("close", 1.002), ("clear", 2))
    }
    shares = schedule.share_time(10, doubts)
    assert sum(shares.values()) == pytest.approx(10)
    assert shares["close"] > 2 * shares["clear"] >= 5


class FakeClock:
    def __init__(self):
        self.now = 0

    def __call__(self):
        return self.now


def test_players_take_equal_turns_in_random_order_until_time_is_up():
    clock, turns = FakeClock(), []

    def play(player):
        clock.now += 0.01
        turns.append(player)
        return None if player == "d" and len(turns) > 20 else 1

    passes = schedule.alternate("abcd", play, 6, random.Random(0), clock)
    assert clock.now == pytest.approx(6, abs=0.03)
    assert turns.count("a") == turns.count("b") == turns.count("c") == len(passes)
    assert turns.count("d") == 6
    assert len({tuple(each) for each in passes[10:]}) == 6


@pytest.mark.parametrize(("busy_until", "least", "most"), [(0, 0, 0), (7, 3.5, 4.5), (99, 10, 10.1)])
def test_spoiled_passes_are_run_again_within_the_extra_time(busy_until, least, most):
    clock = FakeClock()

    def visit(cell, seconds, again, quick):
        def play(player):
            clock.now += 0.01
            return stats.Slice(1, np.ones(1), 1, waited=float(clock.now < busy_until and player == "b"))

        return schedule.alternate("ab", play, seconds, random.Random(0), clock)

    passes, extra = schedule.play_round([("small", 1), ("large", 1)] * 2, "ab", visit, 10, clock, {})
    assert least <= extra <= most
    assert [stats.speedup([each], "b", "a").disturbed for each in passes.values()] == [busy_until == 99] * 2


def test_a_round_goes_over_the_batch_sizes_several_times_where_passes_are_short():
    planned = schedule.visits(
        {"quick": 1, "also": 2, "slow": 1}, {"quick": 0.01, "also": 0.01, "slow": 0.4}, random.Random(0)
    )
    assert Counter(planned) == {("quick", 0.25): 4, ("also", 0.5): 4, ("slow", 1): 1}
    assert {key for key, _ in planned[:3]} == {"quick", "also", "slow"}


def test_warm_up_lasts_until_times_are_steady():
    clock, times = FakeClock(), iter([90, 50, 30, 20, 14, 11, *[10] * 50])

    def call():
        clock.now += next(times) * 10**6

    assert calls.settle(call, clock) == pytest.approx(0.010)
    assert clock.now < 250 * 10**6


def test_cheap_processes_get_more_rounds():
    assert schedule.count_rounds(10, 0.1, 0.01) == schedule.MOST_ROUNDS
    assert schedule.count_rounds(10, 30, 0.01) == schedule.count_rounds(10, 0.1, 9) == schedule.FEWEST_ROUNDS


def test_batch_sizes_too_slow_for_the_time_are_left_out():
    assert schedule.affordable_batches([1, 8, 32, 128], [1e-6] * 7, 2, 40) == [1, 8, 32, 128]
    assert schedule.affordable_batches([1, 8, 32, 128], [0.005] * 7, 2, 40) == [1, 8]
    assert schedule.affordable_batches([1, 8, 32, 128], [9.0] * 7, 2, 40) == [1]


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_usable_cores_follow_the_affinity_mask_and_the_cgroup_quota(
    tmp_path, monkeypatch, membership, files, cores
):
    lay_out(tmp_path, files | {"own": membership})
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    assert machine.usable_cores() == cores


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))


def test_memory_that_a_cgroup_already_uses_is_not_free(tmp_path, monkeypatch):
    stat = "anon 500\nactive_file 150\ninactive_file 50\n"
    lay_out(tmp_path, {"own": "0::/", "memory.max": 1000, "memory.current": 700, "memory.stat": stat})
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert machine.available_memory() == 500


@pytest.mark.parametrize(
    "files",
    [
        {"cpu_atom/cpus": "0-1"},
        {f"system/cpu/cpu{core}/cpu_capacity": each for core, each in enumerate([400, 400, 1000, 1024])},
    ],
)
def test_one_thread_is_timed_on_one_kind_of_core(tmp_path, monkeypatch, files):
    lay_out(tmp_path, files)
    monkeypatch.setattr(machine, "DEVICES", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(4)))
    assert (machine.allowed_cores(), machine.cores_of_one_kind()) == ([2, 3, 0, 1], [2, 3])
    assert Machine.here().kind_of_core == "performance"
