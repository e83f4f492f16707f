"""The stages of a search, each with its share of the time. Whenever it stops, it has an answer."""

from dataclasses import dataclass

from harness import progress
from harness.measure.lanes import Cell
from harness.records.tuning import Step
from harness.tuning import recovery, speed
from harness.tuning.float_layers import find_float_layers
from harness.tuning.line import Line
from harness.tuning.referee import FP32, WORTH_KEEPING, Referee
from harness.tuning.workshop import Candidate

FLOAT_SHARE, ACCURACY_SHARE, FLOAT_LAYERS_SHARE = 0.25, 0.7, 0.8
RECOVERY_SHARE_IF_PASSING = 0.5
FEWEST_SENSITIVITY_ROWS = 8


@dataclass
class Outcome:
    line: Line
    floating: Line  # the fastest FP32 file, which a veto falls back to
    reason: str | None = None  # why the answer is FP32, where it is


def _accurate_int8(
    referee: Referee, floating: Line, cell: Cell, rows: int
) -> tuple[Line | None, Line | None]:
    """The best INT8 line that passes, and the last that was tried."""
    journal, line, passing = referee.journal, None, []
    with journal.stage(ACCURACY_SHARE):
        if referee.workshop.quantizer(floating.best.graph_rewrites).layers:
            progress.step("Looking for an accurate INT8 recipe")
            line = recovery.start(referee, floating, cell)
            passing += [line.branch()] if line.parity and line.parity.passed else []
            with journal.stage(RECOVERY_SHARE_IF_PASSING if passing else 1):
                recovery.recover(referee, line, rows, cell, passing)
    if line and not passing and line.best not in referee.errors:
        with journal.stage(FLOAT_LAYERS_SHARE):
            progress.step("Looking for the layers to leave in float")
            line.parity = referee.parity(line.best)
            passing += [line.branch()] if line.parity.passed else []
            if not passing:
                few = rows if rows >= len(referee.rows) else max(FEWEST_SENSITIVITY_ROWS, rows // 4)
                find_float_layers(referee, line, few, cell, passing)
    if line and passing:
        passing[-1].trials = line.trials
    return (passing[-1] if passing else None), line


def _final(referee: Referee, floating: Line, int8: Line | None, tried: Line | None, cell: Cell) -> Outcome:
    """The ready files are always among the candidates, so the answer is never slower than they are."""
    line = floating.branch()
    line.trials = list((int8 or tried or floating).trials)
    line.note("FP32", 1, referee.parity(FP32, 1, always=True))
    if floating.best != FP32:
        line.speedup = referee.gain(FP32, floating.best, cell, always=True)
        line = line if line.speedup > 1 else Line(FP32, "FP32", trials=line.trials)
    fastest_float, any_passed = line.branch(), int8 is not None
    if int8 and referee.gain(line.best, int8.best, cell, always=True) > WORTH_KEEPING:
        line = Line(int8.best, int8.name, int8.speedup, int8.parity, int8.steps, line.trials)
    for key, ready in referee.workshop.ready.items():
        if (candidate := Candidate(ready=key)) == FP32 or not ready.result.serves(cell):
            continue
        gain = referee.gain(line.best, candidate, cell, always=True)
        parity = referee.parity(candidate, always=True) if gain > 1 or not referee.journal.ran_out else None
        line.note(ready.label, gain * line.speedup, parity, referee.errors.get(candidate))
        any_passed |= bool(parity and parity.passed) and ready.result.precision == "lower"
        if parity and parity.passed and gain > WORTH_KEEPING:
            line.speedup, line.steps = 1, []
            line.advance(candidate, Step(change=ready.label, gain=line.trials[-1].speedup), parity)
    reason = _why_fp32(referee, any_passed, tried) if referee.workshop.is_fp32(line.best) else None
    return Outcome(line, fastest_float, reason)


def _why_fp32(referee: Referee, any_passed: bool, tried: Line | None) -> str:
    if any_passed:
        return "no lower-precision file that keeps parity is faster"
    if referee.journal.ran_out:
        return "time ran out before a lower-precision file passed parity"
    if not tried or not tried.parity:
        return "the model has no layer with weights to quantize"
    return f"no lower-precision file keeps parity on validation rows ({'; '.join(tried.parity.failures)})"


def search(referee: Referee, cells: list[Cell], rows: int) -> dict[Cell, Outcome]:
    """`rows` is how many validation rows a quick look at accuracy takes."""
    journal, floating = referee.journal, Line(FP32, "FP32")
    with journal.stage(FLOAT_SHARE):
        speed.rewrite_float_graph(referee, floating, cells[0])
    accurate, tried = _accurate_int8(referee, floating, cells[0], rows)
    outcomes = {}
    for number, cell in enumerate(cells):
        progress.step(f"Tuning for batch {cell.batch}, threads {cell.threads}")
        int8 = accurate and accurate.branch()
        if int8:
            int8.trials = int8.trials if number == 0 else []  # those were timed at the first cell
            with journal.stage(1 / (len(cells) - number)):
                speed.speed_up(referee, int8, floating, cell)
        outcomes[cell] = _final(referee, floating, int8, tried if number == 0 or not int8 else None, cell)
    return outcomes
