"""The report of a search."""

import textwrap
from collections.abc import Iterator

from harness.records import Trial, TunedFile, Tuning
from harness.reporting import numbers
from harness.reporting.loading import Shipped, loading_blocks
from harness.reporting.markup import NOTHING, Block, Bullets, Heading, Picture, Table, Text
from harness.reporting.verdict import task_line, too_busy
from harness.runtimes.registry import find_variant

LONGEST_STEP = 200


def trade_off_plot(variant: str, batch: int, threads: int) -> str:
    return f"{variant}-b{batch}-t{threads}.png"


def _cost(tuned: TunedFile) -> str:
    return numbers.accuracy_cost(tuned.parity, "fp32" if tuned.reason else "lower")


def _ratio(value: float | None) -> str:
    return f"{numbers.times(value)}×" if value else NOTHING


def _row(tuned: TunedFile, file: str) -> dict[str, object]:
    return {
        "batch": tuned.batch,
        "threads": tuned.threads,
        "file": file,
        "per call": numbers.duration(tuned.median_us, numbers.digits_of(tuned)),
        "over FP32 (95%)": numbers.speedup(tuned),
        "of which the call": _ratio(tuned.call_gain),
        "over plain INT8": _ratio(tuned.speedup_over_plain),
        f"effect on {numbers.effect_on([tuned.parity])} (95%)": _cost(tuned),
    }


def _short(change: str) -> str:
    """The table of candidates has the whole list of layers."""
    return textwrap.shorten(change, LONGEST_STEP, placeholder=" …")


def _facts(tuned: TunedFile) -> Iterator[str]:
    for step in tuned.steps:
        yield f"{_ratio(step.gain) if step.gain else f'{step.gain_db:+.1f} dB'}: {_short(step.change)}"
    if tuned.reason:
        yield f"The answer is FP32: {tuned.reason}."
    if tuned.out_of_time:
        yield "Time ran out; run it again to go on from here."
    if tuned.other_operators:
        yield f"Operators beyond standard ONNX: {', '.join(tuned.other_operators)}."


def _trial_row(trial: Trial) -> dict[str, object]:
    outcome = ("; ".join(trial.parity.failures) or "passes") if trial.parity else NOTHING
    return {
        "candidate": trial.name,
        "on validation rows": trial.error or outcome,
        "over FP32": _ratio(trial.speedup),
        "signal to noise": numbers.decibels(trial.parity.sqnr_db if trial.parity else None),
    }


def _file(tuning: Tuning, tuned: TunedFile) -> str:
    return tuned.file if tuned in tuning.other_files else tuning.one_file or tuned.file


def _headline(tuning: Tuning) -> str:
    if spoiled := [tuned for tuned in tuning.files if tuned.disturbed]:
        return too_busy(spoiled, "a faster file may have been missed")
    first = tuning.answers[0]
    cell, file = numbers.cell(first.batch, first.threads), _file(tuning, first)
    what = f"At {cell}, ship {file}"
    if tuning.one_file and not tuning.other_files:
        what = f"Ship {file} for every batch size and thread count. At {cell}"
    if first.speedup_low == first.speedup_high == 1:
        return f"{what}: it is the FP32 file, since nothing was surely better."
    effect = f"effect on {numbers.effect_on([first.parity])}: {_cost(first)}"
    on = f" on {find_variant(str(first.variant)).runtime.name}" if first in tuning.other_files else ""
    return f"{what}{on}: {numbers.speedup(first)} as fast as the FP32 file; {effect}."


def _every_file(tuning: Tuning) -> list[TunedFile]:
    """By cell, with the answer first."""
    pairs = zip(tuning.answers, tuning.files, strict=True)
    return [each for answer, own in pairs for each in ([own] if answer is own else [answer, own])]


def tuning_summary(tuning: Tuning) -> Iterator[Block]:
    yield Heading(f"{tuning.model}: {tuning.variant}", 1)
    yield Text(_headline(tuning), strong=True)
    yield Table([_row(tuned, _file(tuning, tuned)) for tuned in _every_file(tuning)], text_columns=3)
    if tuning.other_files:
        yield Text(f"Of two rows for one case, the first is faster, and the second is {tuning.variant}.")
    yield from map(Text, filter(None, [task_line(tuning.signature)]))
    for answer, tuned in zip(tuning.answers, tuning.files, strict=True):
        yield Heading(numbers.cell(tuned.batch, tuned.threads).capitalize())
        if answer is not tuned:
            yield from (Text(f"{answer.variant}:"), Bullets(list(_facts(answer))), Text(f"{tuning.variant}:"))
        yield Bullets(list(_facts(tuned)))
        yield Picture(trade_off_plot(tuning.variant, tuned.batch, tuned.threads), "Speed against accuracy")
        rows = [{"no.": number} | _trial_row(trial) for number, trial in enumerate(tuned.trials, 1)]
        yield Table(rows, 3, f"All {len(rows)} candidates, each timed briefly")


def tuning_page(tuning: Tuning) -> Iterator[Block]:
    yield from tuning_summary(tuning)
    files = [
        Shipped(each.variant or tuning.variant, _file(tuning, each), each.batch, each.threads, each.call)
        for each in _every_file(tuning)
    ]
    yield from loading_blocks(files, tuning.export_folder or "", tuning.signature)
