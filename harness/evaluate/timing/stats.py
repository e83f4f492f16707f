"""From timed slices to ratios with intervals. docs/timing.md gives the reasons."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.core import Array

DISTURBED_PAST = 0.05  # of a slice, spent waiting for a CPU
# A pass is slowed if most variants take this much over their quick time, and they differ this much in it.
SLOWED_PAST, UNEVEN_PAST = 1.08, 1.05
QUICK_PERCENTILE = 5
QUICKEST_SHARE = 0.25  # of a round's slices
ENOUGH_CLEAN_PAIRS = 8  # in a round; or else over a quarter of its pairs
FEWEST_CLEAN_ROUNDS = 3
# A round is bad if it lies this far from the median of the rounds, both in their own spread and at all.
BAD_PAST_DEVIATIONS, BAD_PAST = 7, 0.08
TRIMMED, TRIM_FROM_ROUNDS = 0.1, 10
BIAS_PER_GAP = 1.25  # of the gap between the ratio of the quickest slices and that of the median ones
CALLS_PAST_PERCENTILE = 10
UNKNOWN_WITHIN = 100.0  # the factor that stands for an interval which one process cannot give


@dataclass(frozen=True)
class Slice:
    median: float  # seconds a call
    calls: Array  # seconds, for an even sample of its calls
    count: int
    waited: float | None = None
    slowed: bool = False  # with its whole pass, by something that Linux does not see

    @property
    def had_cpu(self) -> bool:
        return self.waited is None or self.waited <= DISTURBED_PAST

    @property
    def clean(self) -> bool:
        return self.had_cpu and not self.slowed


Pass = dict[str, Slice]  # one slice of each variant, taken one after the other
Round = list[Pass]  # the passes of one set of fresh processes
Summary = Callable[[Sequence[Slice]], float]


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float
    per_round: tuple[float, ...] = ()  # of the rounds that count
    disturbed: bool = False  # too few do, so this is rough, and its ends are not a 95% interval

    @property
    def half_width(self) -> float:
        return math.log(self.high / self.low) / 2


def quick_seconds(rounds: Sequence[Round]) -> dict[str, float]:
    """What a call of each variant takes when the machine is at its best."""
    times = defaultdict(list)
    for passes in rounds:
        for one in passes:
            for variant, taken in one.items():
                if taken.had_cpu:
                    times[variant].append(taken.median)
    return {variant: float(np.percentile(own, QUICK_PERCENTILE)) for variant, own in times.items()}


def is_slowed(one: Pass, quick: Mapping[str, float]) -> bool:
    """A host can move a guest's cores apart. An even slowdown, as from heat, leaves the ratios right."""
    factors = [taken.median / quick[name] for name, taken in one.items() if taken.had_cpu and name in quick]
    if len(factors) < 2:
        return False
    return statistics.median_low(factors) > SLOWED_PAST and max(factors) > UNEVEN_PAST * min(factors)


def mark_slowed(rounds: Sequence[Round]) -> list[Round]:
    quick = quick_seconds(rounds)

    def marked(one: Pass) -> Pass:
        if not is_slowed(one, quick):
            return one
        return {variant: replace(taken, slowed=True) for variant, taken in one.items()}

    return [[marked(one) for one in passes] for passes in rounds]


def _median_seconds(slices: Sequence[Slice]) -> float:
    return statistics.median(taken.median for taken in slices)


def _round_seconds(slices: Sequence[Slice]) -> float:
    """The mean of the quickest, since a disturbance only adds time."""
    count = max(2, round(QUICKEST_SHARE * len(slices)))
    return statistics.geometric_mean(sorted(taken.median for taken in slices)[:count])


def clean_pairs(passes: Round, first: str, second: str) -> list[Pass]:
    return [p for p in passes if first in p and second in p and p[first].clean and p[second].clean]


def _log_ratio(passes: Round, slow: str, fast: str, via: str | None, summary: Summary) -> float | None:
    """None for a spoiled round. Where nearly every pair was seen to be disturbed, the rest were too."""
    if met := sum(slow in each and fast in each for each in passes):
        pairs = clean_pairs(passes, slow, fast)
        if len(pairs) < min(ENOUGH_CLEAN_PAIRS, met // 4 + 1):
            return None
        return math.log(summary([p[slow] for p in pairs]) / summary([p[fast] for p in pairs]))
    if via is None:
        return None
    # They were held in memory at different times, each beside the baseline.
    there, back = _log_ratio(passes, slow, via, None, summary), _log_ratio(passes, via, fast, None, summary)
    return None if there is None or back is None else there + back


def _without_bad_rounds(values: list[float]) -> list[float]:
    """A disturbance that Linux cannot see, such as a busy host, can spoil a round. A third may go at most."""
    if not values:
        return values
    distances = np.abs(np.subtract(values, np.median(values)))
    past_two_thirds = np.sort(distances)[-1 - len(values) // 3]
    limit = max(BAD_PAST, BAD_PAST_DEVIATIONS * np.median(distances), past_two_thirds)
    return [value for value, distance in zip(values, distances, strict=True) if distance <= limit]


def interval(log_ratios: Sequence[float]) -> Ratio:
    """A 95% interval on the trimmed mean of one value per round (Tukey and McLaughlin)."""
    from scipy.special import stdtrit  # slow to import, and only commands that time need it

    values, count = np.sort(log_ratios), len(log_ratios)
    cut = math.floor(TRIMMED * count) if count >= TRIM_FROM_ROUNDS else 0
    kept = values[cut : count - cut]
    centre, reach = float(kept.mean()), math.log(UNKNOWN_WITHIN)
    if len(kept) > 1:
        spread = np.clip(values, kept[0], kept[-1]).var() * count
        error = math.sqrt(spread / (len(kept) * (len(kept) - 1)))
        reach = min(reach, float(stdtrit(len(kept) - 1, 0.975)) * error)
    per_round = tuple(math.exp(value) for value in log_ratios)
    return Ratio(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach), per_round)


def _widened(ratio: Ratio, gap: float) -> Ratio:
    """A load on the host through the whole run biases every round alike, which their spread cannot show."""
    reach = math.exp(math.hypot(ratio.half_width, BIAS_PER_GAP * gap))
    return replace(ratio, low=ratio.value / reach, high=ratio.value * reach)


def speedup(rounds: Sequence[Round], variant: str, over: str, via: str | None = None) -> Ratio | None:
    """The time of `over` divided by the time of `variant`. None where they never ran in one round."""
    shared = [passes for passes in rounds if {variant, over} <= {key for each in passes for key in each}]
    if not shared:
        return None
    if variant == over:
        return Ratio(1, 1, 1, (1.0,) * len(shared))

    def log_ratios(summary: Summary) -> list[float]:
        ratios = (_log_ratio(passes, over, variant, via, summary) for passes in shared)
        return [ratio for ratio in ratios if ratio is not None]

    quickest = log_ratios(_round_seconds)
    clean = _without_bad_rounds(quickest)
    if len(clean) >= min(FEWEST_CLEAN_ROUNDS, len(shared)):
        gaps = np.subtract(log_ratios(_median_seconds), quickest)
        return _widened(interval(clean), float(np.median(gaps)))

    def rough(some: Sequence[Round]) -> float:
        return typical_seconds(some, over) / typical_seconds(some, variant)

    value = rough(shared)
    per_round = tuple(map(math.exp, clean))
    seen = [value, *(per_round or (rough([one]) for one in shared))]
    return Ratio(value, min(seen), max(seen), per_round, disturbed=True)


def slices_of(rounds: Sequence[Round], variant: str) -> Iterator[Slice]:
    return (each[variant] for passes in rounds for each in passes if variant in each)


def typical_seconds(rounds: Sequence[Round], variant: str) -> float:
    """The median of its rounds, or else its quickest slice, if none was clean."""
    clean = [[taken for taken in slices_of([passes], variant) if taken.clean] for passes in rounds]
    if not any(clean):
        return min(taken.median for taken in slices_of(rounds, variant))
    return statistics.median(_round_seconds(slices) for slices in clean if slices)


def percentiles(rounds: Sequence[Round], variant: str) -> dict[int, float]:
    """Of single calls, disturbed ones too. A tail is given only where enough calls lie in it."""
    calls = np.concatenate([each.calls for each in slices_of(rounds, variant)])
    supported = [p for p in (90, 99) if len(calls) * (100 - p) >= 100 * CALLS_PAST_PERCENTILE]
    return {p: float(np.percentile(calls, p)) for p in (50, *supported)}


def doubt(rounds: Sequence[Round], variants: Sequence[str], limit: float | None) -> float:
    """How much more timing would help: wide intervals count, and more so next to a decision."""
    baseline = variants[0]
    ratios = {v: ratio for v in variants if (ratio := speedup(rounds, v, baseline))}
    ranked = sorted(ratios, key=lambda variant: -ratios[variant].value)
    decisions = [(ratios[v], 1 / (1 + limit / 100)) for v in ranked] if limit is not None else []
    if len(ranked) > 1 and (lead := speedup(rounds, ranked[0], ranked[1], baseline)):
        decisions.append((lead, 1.0))
    closeness = [
        r.half_width / (r.half_width + abs(math.log(r.value / edge)) + 1e-9) for r, edge in decisions
    ]
    return max(closeness, default=0) + min(1, max((r.half_width for r in ratios.values()), default=0))
