"""The stages of a search, each with its share of the time. Whenever it stops, it has an answer."""

from dataclasses import dataclass

from harness.core import progress
from harness.optimize.search import recovery, speed
from harness.optimize.search.candidate import FP32, Candidate
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.float_layers import find_float_layers
from harness.optimize.search.state import Change, SearchState
from harness.records import WORTH_A_LOSS, Cell, Trial

FLOAT_SHARE, ACCURACY_SHARE, FLOAT_LAYERS_SHARE = 0.25, 0.7, 0.8
RECOVERY_SHARE_IF_PASSING = 0.5
FEWEST_SENSITIVITY_ROWS = 8


@dataclass(frozen=True)
class Outcome:
    exact: SearchState  # the fastest FP32 file
    lossy: SearchState | None  # the fastest other one that passes
    trials: list[Trial]
    reason: str  # why the answer is FP32, if it comes to that


def _accurate_int8(
    evaluator: Evaluator, floating: SearchState, cell: Cell, rows: int
) -> tuple[SearchState | None, SearchState | None]:
    """The best INT8 state that passes, and the last that was tried."""
    journal, state, passing = evaluator.journal, None, []
    with journal.stage(ACCURACY_SHARE):
        if evaluator.builder.layers(floating.best.graph_rewrites):
            progress.step("Looking for an accurate INT8 recipe")
            state = recovery.start(evaluator, floating, cell)
            if state.parity and state.parity.passed:
                passing.append(state.branch())
            with journal.stage(RECOVERY_SHARE_IF_PASSING if passing else 1):
                recovery.recover(evaluator, state, rows, cell, passing)
    if state and not passing and state.best not in evaluator.errors:
        with journal.stage(FLOAT_LAYERS_SHARE):
            progress.step("Looking for the layers to leave in float")
            state.parity = evaluator.parity(state.best)
            if state.parity.passed:
                passing.append(state.branch())
            else:
                few = rows if rows >= len(evaluator.rows) else max(FEWEST_SENSITIVITY_ROWS, rows // 4)
                find_float_layers(evaluator, state, few, cell, passing)
    if state and passing:
        passing[-1].trials = state.trials
    return (passing[-1] if passing else None), state


def _final(
    evaluator: Evaluator,
    floating: SearchState,
    int8: SearchState | None,
    tried: SearchState | None,
    cell: Cell,
) -> Outcome:
    """The ready files are always among the candidates, so the answer is never surely slower than they are."""
    best = {"fp32": floating} | ({"lower": int8} if int8 else {})
    trials = [*(int8 or tried or floating).trials]
    trials.append(Trial(name="FP32", speedup=1, parity=evaluator.parity(FP32, 1, always=True)))
    for key, ready in evaluator.builder.ready.items():
        if (candidate := Candidate(ready=key)) == FP32 or not ready.result.serves(cell):
            continue
        if rival := best.get(ready.result.precision):
            speedup, gain = evaluator.contest(rival.best, candidate, cell, always=True)
            leads = gain is not None
        else:  # the last timing judges it against FP32
            speedup = evaluator.speedup(candidate, cell, always=True)
            leads = speedup is None or speedup > 1
        parity = evaluator.parity(candidate, always=True) if leads or not evaluator.journal.ran_out else None
        error = evaluator.errors.get(candidate)
        trials.append(Trial(name=ready.label, speedup=speedup, parity=parity, error=error))
        if parity and parity.passed and (leads or not rival):
            changes = [Change(ready.label, candidate)]
            best[ready.result.precision] = SearchState(candidate, ready.label, parity, changes)
    return Outcome(best["fp32"], best.get("lower"), trials, _why_fp32(evaluator, "lower" in best, tried))


def _why_fp32(evaluator: Evaluator, any_passed: bool, tried: SearchState | None) -> str:
    if any_passed:
        return f"no lower-precision file that keeps parity is surely {WORTH_A_LOSS - 1:.0%} faster"
    if evaluator.journal.ran_out:
        return "time ran out before a lower-precision file passed parity"
    if not tried or not tried.parity:
        return "the model has no layer with weights to quantize"
    return f"no lower-precision file keeps parity on validation rows ({'; '.join(tried.parity.failures)})"


def search(evaluator: Evaluator, cells: list[Cell], rows: int) -> dict[Cell, Outcome]:
    """`rows` is how many validation rows a quick look at accuracy takes."""
    journal, floating = evaluator.journal, SearchState(FP32, "FP32")
    with journal.stage(FLOAT_SHARE):
        speed.rewrite_float_graph(evaluator, floating, cells[0])
    accurate, tried = _accurate_int8(evaluator, floating, cells[0], rows)
    outcomes = {}
    for number, cell in enumerate(cells):
        progress.step(f"Tuning for batch {cell.batch}, threads {cell.threads}")
        int8 = accurate and accurate.branch()
        if int8:
            int8.trials = int8.trials if number == 0 else []  # those were timed at the first cell
            with journal.stage(1 / (len(cells) - number)):
                speed.speed_up(evaluator, int8, cell)
        outcomes[cell] = _final(evaluator, floating, int8, tried if number == 0 or not int8 else None, cell)
    return outcomes
