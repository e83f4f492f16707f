"""From sums of error to a verdict. Only a near miss names the tolerance that would pass."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.core import InputError, describe
from harness.core.options import Options
from harness.evaluate.parity.tally import OutputTally, Tally
from harness.records import Magnitude, Parity
from harness.tasks.channels import decibels
from harness.tasks.recall import RecallTally

ROUNDING = 1e-12
CLASSES_SHOWN = 5
VARIATION_SLACK_DB = 5  # a variation has few samples, and lies outside the data
# The loosest tolerances that are ever offered. A file that needs more is wrong.
NEAR_ATOL, NEAR_SQNR, NEAR_DROP = 1e-3, 12, 3

Magnitudes = Mapping[str, Magnitude]


class Failure(NamedTuple):
    fact: str
    remedy: str | None = None  # the option that would let a near miss pass


def judge(
    tallies: Mapping[int, Tally], exact: bool, options: Options, total: int, usual: Magnitudes | None = None
) -> Parity:
    """The figures are those of the batch size at which most was checked. A failure at any size counts.

    `exact` holds it to the rules for FP32. `usual` are the outputs' magnitudes over the whole split, where
    only a part of it is judged.
    """
    main = max(tallies.values(), key=lambda tally: tally.samples)
    parity = _figures(main, options)
    parity.samples = {batch: tally.samples for batch, tally in sorted(tallies.items())}
    for batch, tally in sorted(tallies.items(), key=lambda item: item[1] is not main):
        whole_split = tally.samples >= total
        if failures := list(_failures(tally, exact, options, whole_split, usual or parity.magnitudes)):
            parity.passed = False
            where = "" if tally is main else f"at batch {batch}, "
            parity.failures = [where + text for text in _worded(failures)]
            break
    parity.undecided &= not exact
    if main.changes and main.is_sound and not (exact and parity.passed):
        parity.sample_changes = main.changes.largest()
    return parity


def judge_variation(tally: Tally, exact: bool, options: Options, usual: Magnitudes) -> list[str]:
    """The failures on one batch of inputs that were made to differ from the samples."""
    if exact or not tally.is_sound:
        return _worded(list(_failures(tally, True, options, False, usual)))
    failures = []
    for name, output in tally.outputs.items():
        # An odd input can give a small output by chance, which does not make its error any larger.
        signal = max(output.signal, output.values * usual[name].mean_square if name in usual else 0)
        if (level := decibels(signal, output.noise)) < options.min_sqnr - VARIATION_SLACK_DB:
            failures.append(f"{name} has a signal-to-noise ratio of {level:.1f} dB")
    return failures


def _worded(failures: list[Failure]) -> list[str]:
    if all(failure.remedy for failure in failures):
        return [f"{failure.fact} ({failure.remedy} would pass)" for failure in failures]
    return [failure.fact for failure in failures]


def refuse_guessing(tally: Tally) -> None:
    for figure in filter(None, (judge.guessing() for judge in tally.judges[:1])):
        raise InputError(
            f"no verdict: the reference's own {figure}. Check its weights (--weights), the scaling of its "
            "input (--normalize) and the class order (--classes). --columns label= does without the labels"
        )


def _figures(tally: Tally, options: Options) -> Parity:
    parity = Parity(passed=True)
    if not tally.is_sound:
        return parity
    parity.magnitudes = {name: output.magnitude for name, output in tally.outputs.items()}
    parity.max_abs_error = max(output.max_error for output in tally.outputs.values())
    parity.sqnr_db = min(output.sqnr_db for output in tally.outputs.values())
    for judge in tally.judges:
        judge.add_figures(parity)
        if judge.recall and not parity.class_changes:
            parity.class_changes = judge.recall.largest_changes(CLASSES_SHOWN)
    if tally.judges and (metric := tally.judges[0].metric()):
        if not parity.max_abs_error:
            metric.low = metric.high = metric.value
        parity.task_metric = metric if tally.task else None
        losses = sorted(
            tally.judges[0].share_lost(metric.reference, end) for end in (metric.low, metric.high)
        )
        parity.undecided = metric.labelled and losses[0] < options.max_drop / 100 < losses[1]
    if options.metric:
        reference, parity.metric = _metrics(tally, options.metric)
        parity.metric_change = parity.metric - reference
    return parity


def _joined(labels: Sequence[Any]) -> Any:
    if isinstance(labels[0], list):
        return [label for batch in labels for label in batch]
    return None if labels[0] is None else np.concatenate(labels)


def _metrics(tally: Tally, metric: Callable[[Any, Any], float]) -> tuple[float, float]:
    """The user's metric on the reference and on the variant."""
    references, outputs, labels = zip(*tally.kept or [], strict=True)
    scores = []
    try:
        for batches in (references, outputs):
            whole = {name: np.concatenate([batch[name] for batch in batches]) for name in tally.outputs}
            argument = next(iter(whole.values())) if len(whole) == 1 else whole
            scores.append(float(metric(argument, _joined(labels))))
    except Exception as error:
        raise InputError(f"the metric failed: {describe(error)}") from error
    return scores[0], scores[1]


def _failures(
    tally: Tally, exact: bool, options: Options, whole_split: bool, usual: Magnitudes
) -> Iterator[Failure]:
    if tally.fault:
        yield Failure(tally.fault)
        return
    for name, output in tally.outputs.items():
        if output.fault:
            yield Failure(f"{name} {output.fault}")
            continue
        off = _too_far(name, output, options, usual.get(name)) if exact else None
        if off:
            yield off
        if not exact and output.sqnr_db < options.min_sqnr:
            yield _too_noisy(name, output.sqnr_db, options)
    if not whole_split or not tally.is_sound:  # a few samples cannot show a 1% change
        return
    if options.metric:
        reference, variant = _metrics(tally, options.metric)
        drop = (reference - variant) / max(abs(reference), ROUNDING)
        yield from _dropped(f"the metric falls from {reference:.4g} to {variant:.4g}", drop, options)
    else:
        yield from _changed_answers(tally, exact, options)
    for recall in filter(None, (judge.recall for judge in tally.judges)):
        yield from _lost_class(recall, options)


def _changed_answers(tally: Tally, exact: bool, options: Options) -> Iterator[Failure]:
    task, judges = tally.task, tally.judges
    is_answered = bool(task and judges and judges[0].metric())
    for judge in judges:
        # Where the task has its figure, that stands for the accuracy of each token or pixel.
        if judge is judges[0] or not (
            task and is_answered and judge.task.spec.outputs[0] in task.spec.outputs
        ):
            for loss in judge.losses():
                yield from _dropped(loss.fact, loss.share, options)
    answered = task.spec.outputs if task and is_answered and not task.by_channel else []
    for name, output in tally.outputs.items():
        if output.kind == "values" and name not in answered:
            channel, level = output.worst_channel(options.atol, exact)
            if level < options.min_sqnr:
                yield _too_noisy(f"channel {channel} of {name}", level, options)


def _lost_class(recall: RecallTally, options: Options) -> Iterator[Failure]:
    allowed = max(options.max_class_drop, options.max_drop) / 100  # no class is held to less than all are
    if fall := recall.surest_fall(allowed):
        change = f"from {fall.reference_recall:.0%} to {fall.recall:.0%}"
        yield Failure(f"the recall of class {fall.index} falls {change}, on {fall.samples:,} samples")


def _too_far(name: str, output: OutputTally, options: Options, usual: Magnitude | None) -> Failure | None:
    channel, needed = output.needed_tolerance(usual)
    if needed <= options.atol:
        return None
    fact = f"{name} is off by up to {output.max_error:.3g}, where its values reach {output.scale:.3g}"
    if channel is not None:
        fact = f"channel {channel} of {name} is off by far more than rounding, for its own small scale"
    return Failure(fact, f"--atol {_up(needed):g}" if needed <= NEAR_ATOL else None)


def _too_noisy(what: str, level: float, options: Options) -> Failure:
    remedy = f"--min-sqnr {math.floor(10 * level) / 10:g}" if level >= NEAR_SQNR else None
    return Failure(
        f"{what} has a signal-to-noise ratio of {level:.1f} dB, under {options.min_sqnr:g}", remedy
    )


def _dropped(fact: str, drop: float, options: Options) -> Iterator[Failure]:
    if not drop <= options.max_drop / 100 + ROUNDING:
        yield Failure(fact, f"--max-drop {_up(100 * drop):g}" if 100 * drop <= NEAR_DROP else None)


def _up(value: float) -> float:
    """Rounded up to two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit
