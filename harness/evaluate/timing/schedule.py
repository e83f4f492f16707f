"""Who runs when, and for how long. It starts no process, so it is tested on a fake clock."""

import math
import random
from collections.abc import Callable, Hashable, Mapping, Sequence

from harness.evaluate.timing import stats

# Takes a cell, its seconds, whether it is a second try, and each variant's quick time so far.
type Visit[Key] = Callable[[Key, float, bool, Mapping[str, float]], stats.Round]

SLICE_SECONDS = 0.002
LEAD_IN_SECONDS = 0.0005
NO_LEAD_IN_PAST = 0.25  # refilling the caches is then under 1% of a call
FEWEST_ROUNDS, MOST_ROUNDS = 4, 24
PASSES_PER_ROUND = 3
MOST_VISITS = 4
# Starting may take as long as any of these allows: a share of the timing, up to some seconds.
START_UP_BUDGETS = ((3, 5.0), (0.3, 12.0), (0.15, math.inf))
USUAL_SECONDS, MOST_DEFAULT_SECONDS, DEFAULT_PASSES = 40.0, 120.0, 64
# Spoiled passes are run again until a round has this share of those planned, or this many.
CLEAN_SHARE, AMPLE_PASSES = 0.7, 16
SHORT_RUN_FACTOR, SHORT_RUN_EXTRA_SECONDS = 10, 20.0
WIDEST_INTERVAL = 0.08  # on either side


def lead_in(call_seconds: float) -> float | None:
    return LEAD_IN_SECONDS if call_seconds < NO_LEAD_IN_PAST else None


def slice_cost(call_seconds: float) -> float:
    warming = lead_in(call_seconds)
    return max(call_seconds, SLICE_SECONDS) + (max(call_seconds, warming) if warming else 0)


def count_rounds(seconds: float, start_up: float, pass_seconds: float) -> int:
    """As many fresh processes as can be started cheaply and still each be timed several times."""
    affordable = max(min(share * seconds, most) for share, most in START_UP_BUDGETS) / max(start_up, 1e-3)
    useful = seconds / (PASSES_PER_ROUND * max(pass_seconds, 1e-6))
    return max(FEWEST_ROUNDS, min(MOST_ROUNDS, math.floor(min(affordable, useful))))


def extra_seconds(seconds: float) -> float:
    """The most that a run may add for what was spoiled. A short one needs enough to outlast a disturbance."""
    return max(seconds, min(SHORT_RUN_FACTOR * seconds, SHORT_RUN_EXTRA_SECONDS))


def share_time[Key: Hashable](seconds: float, doubts: Mapping[Key, float]) -> dict[Key, float]:
    """Half goes out evenly, and half to where the verdict is in doubt."""
    total = sum(doubts.values())
    even = 1 / len(doubts)
    return {key: seconds * (even + (doubt / total if total else even)) / 2 for key, doubt in doubts.items()}


def visits[Key: Hashable](
    shares: Mapping[Key, float], pass_seconds: Mapping[Key, float], order: random.Random
) -> list[tuple[Key, float]]:
    """Each share in several parts, spread over the round, so that a passing disturbance takes only one."""
    if len(shares) == 1:
        return list(shares.items())
    shortest = {key: max(PASSES_PER_ROUND * pass_seconds[key], 1e-6) for key in shares}
    parts = {key: max(1, min(MOST_VISITS, int(share / shortest[key]))) for key, share in shares.items()}
    turns = [order.sample(list(shares), len(shares)) for _ in range(MOST_VISITS)]
    in_turn = [key for turn, keys in enumerate(turns) for key in keys if turn < parts[key]]
    return [(key, shares[key] / parts[key]) for key in in_turn]


def _clean_passes(passes: stats.Round, variants: Sequence[str]) -> int:
    """Of the variant that has the fewest with the first. One that has failed is owed none."""
    left = [variant for variant in variants if passes and variant in passes[-1]]
    return min((len(stats.clean_pairs(passes, left[0], variant)) for variant in left), default=len(passes))


def play_round[Key: Hashable](
    planned: Sequence[tuple[Key, float]],
    variants: Sequence[str],
    visit: Visit[Key],
    extra: float,
    clock: Callable[[], float],
    earlier: Mapping[Key, Sequence[stats.Round]],
) -> tuple[dict[Key, stats.Round], float]:
    """The planned visits, and then more where passes were spoiled. Also returns the extra seconds taken.

    Slowed passes are not among those: that state lasts for seconds, and a new round ends it sooner.
    """
    passes: dict[Key, stats.Round] = {cell: [] for cell, _ in planned}

    def play(cell: Key, seconds: float, again: bool) -> bool:
        more = visit(cell, seconds, again, stats.quick_seconds([*earlier.get(cell, []), passes[cell]]))
        passes[cell] += more
        return bool(more)

    for cell, seconds in planned:
        play(cell, seconds, again=False)
    wanted = {cell: min(AMPLE_PASSES, round(CLEAN_SHARE * len(each))) for cell, each in passes.items()}
    start = clock()
    lengths, turn = dict(planned), 0
    while clock() - start < extra:
        if not (owed := [cell for cell in passes if _clean_passes(passes[cell], variants) < wanted[cell]]):
            break
        cell, turn = owed[turn % len(owed)], turn + 1
        if not play(cell, min(lengths[cell] / 2, extra - (clock() - start)), again=True):
            wanted[cell] = 0
    return passes, clock() - start if turn else 0


def _speedups(rounds: Sequence[stats.Round], variants: Sequence[str]) -> list[stats.Ratio]:
    return [ratio for variant in variants[1:] if (ratio := stats.speedup(rounds, variant, variants[0]))]


def judged(rounds: Sequence[stats.Round], variants: Sequence[str]) -> list[stats.Round]:
    """With the slowed passes marked, unless the machine was seldom in any other state."""
    marked = stats.mark_slowed(rounds)
    if any(ratio.disturbed for ratio in _speedups(marked, variants)):
        return list(rounds)
    return marked


def needs_another_round(rounds: Sequence[stats.Round], variants: Sequence[str]) -> bool:
    ratios = _speedups(stats.mark_slowed(rounds), variants)
    too_few = any(ratio.disturbed or len(ratio.per_round) < FEWEST_ROUNDS for ratio in ratios)
    return too_few or any(ratio.half_width > WIDEST_INTERVAL for ratio in ratios)


def alternate[Key: Hashable, Sample](
    variants: Sequence[Key],
    play: Callable[[Key], Sample | None],
    seconds: float,
    order: random.Random,
    clock: Callable[[], float],
    after_pass: Callable[[dict[Key, Sample]], None] = lambda _: None,
) -> list[dict[Key, Sample]]:
    """Passes in which each variant takes one slice, in a new random order. One that fails drops out."""
    passes: list[dict[Key, Sample]] = []
    playing, start = list(variants), clock()
    while playing:
        order.shuffle(playing)
        samples = {variant: sample for variant in playing if (sample := play(variant)) is not None}
        passes.append(samples)
        playing = list(samples)
        after_pass(samples)
        if (clock() - start) * (1 + 0.5 / len(passes)) >= seconds:  # the nearest whole number of passes
            break
    return passes


def _pass_seconds(batch: int, seconds_per_sample: Sequence[float], thread_counts: int) -> float:
    """Beyond the least that slices take."""
    return thread_counts * sum(slice_cost(batch * each) - slice_cost(0) for each in seconds_per_sample)


def default_seconds(smallest_batch: int, seconds_per_sample: Sequence[float], thread_counts: int) -> float:
    """More for a slow model, whose rounds would otherwise rest on two or three calls."""
    needed = DEFAULT_PASSES * _pass_seconds(smallest_batch, seconds_per_sample, thread_counts)
    return min(max(round(needed, -1), USUAL_SECONDS), MOST_DEFAULT_SECONDS)


def affordable_batches(
    batches: Sequence[int], seconds_per_sample: Sequence[float], thread_counts: int, seconds: float
) -> list[int]:
    """The smallest batch size, and those others that leave time for enough passes."""
    kept: list[int] = []
    pass_seconds = 0.0
    for batch in sorted(batches):
        pass_seconds += _pass_seconds(batch, seconds_per_sample, thread_counts)
        if kept and pass_seconds * FEWEST_ROUNDS * PASSES_PER_ROUND > seconds:
            break
        kept.append(batch)
    return kept
