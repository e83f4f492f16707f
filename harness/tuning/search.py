"""The stages of a search, each with its share of the time. Whenever it stops, it has an answer."""

from dataclasses import dataclass

from harness import progress
from harness.measure.lanes import Cell
from harness.records.results import WORTH_A_LOSS
from harness.records.tuning import Trial
from harness.tuning import recovery, speed
from harness.tuning.float_layers import find_float_layers
from harness.tuning.line import Change, Line
from harness.tuning.referee import FP32, Referee
from harness.tuning.workshop import Candidate

FLOAT_SHARE, ACCURACY_SHARE, FLOAT_LAYERS_SHARE = 0.25, 0.7, 0.8
RECOVERY_SHARE_IF_PASSING = 0.5
FEWEST_SENSITIVITY_ROWS = 8


@dataclass
class Outcome:
    exact: Line  # the fastest FP32 file
    lossy: Line | None  # the fastest other one that passes
    trials: list[Trial]
    reason: str  # why the answer is FP32, if it comes to that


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
    """The ready files are always among the candidates, so the answer is never surely slower than they are."""
    best = {"fp32": floating} | ({"lower": int8} if int8 else {})
    trials = [*(int8 or tried or floating).trials]
    trials.append(Trial(name="FP32", speedup=1, parity=referee.parity(FP32, 1, always=True)))
    for key, ready in referee.workshop.ready.items():
        if (candidate := Candidate(ready=key)) == FP32 or not ready.result.serves(cell):
            continue
        if rival := best.get(ready.result.precision):
            speedup, gain = referee.contest(rival.best, candidate, cell, always=True)
            leads = gain is not None
        else:  # the last timing judges it against FP32
            speedup = referee.speedup(candidate, cell, always=True)
            leads = speedup is None or speedup > 1
        parity = referee.parity(candidate, always=True) if leads or not referee.journal.ran_out else None
        trials.append(
            Trial(name=ready.label, speedup=speedup, parity=parity, error=referee.errors.get(candidate))
        )
        if parity and parity.passed and (leads or not rival):
            best[ready.result.precision] = Line(
                candidate, ready.label, parity, [Change(ready.label, candidate)]
            )
    return Outcome(best["fp32"], best.get("lower"), trials, _why_fp32(referee, "lower" in best, tried))


def _why_fp32(referee: Referee, any_passed: bool, tried: Line | None) -> str:
    if any_passed:
        return f"no lower-precision file that keeps parity is surely {WORTH_A_LOSS - 1:.0%} faster"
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
                speed.speed_up(referee, int8, cell)
        outcomes[cell] = _final(referee, floating, int8, tried if number == 0 or not int8 else None, cell)
    return outcomes
