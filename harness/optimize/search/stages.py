"""The stages of a search, each with its share of the time. Whenever it stops, it has an answer."""

from dataclasses import dataclass

from harness.core import progress
from harness.optimize.search import recovery
from harness.optimize.search.candidate import FP32
from harness.optimize.search.cell_search import CellSearch, Finalists
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.float_layers import find_float_layers
from harness.optimize.search.history import History, in_search_order
from harness.optimize.search.speed import SpeedSearch
from harness.optimize.search.state import SearchState
from harness.records import WORTH_A_LOSS, Cell, Trial

FLOAT_SHARE, ACCURACY_SHARE, FLOAT_LAYERS_SHARE = 0.25, 0.7, 0.8
RECOVERY_SHARE_IF_PASSING, FIRST_RUNTIME_SHARE = 0.5, 0.7
FEWEST_SENSITIVITY_ROWS = 8


@dataclass(frozen=True)
class Outcome:
    own: Finalists  # on the first runtime
    others: list[SearchState]  # the best on each other one that comes near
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
    return (passing[-1] if passing else None), state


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
    journal, floating, history = evaluator.journal, SearchState(FP32, "FP32"), History()
    quickest, others = min(cells), [variant.runtime for variant in evaluator.builder.variants[1:]]
    with journal.stage(FLOAT_SHARE):
        SpeedSearch(evaluator, floating, quickest, history).rewrite_float_graph()
    accurate, tried = _accurate_int8(evaluator, floating, quickest, rows)
    outcomes = {}
    for number, cell in enumerate(in_search_order(cells)):
        progress.step(f"Tuning for batch {cell.batch}, threads {cell.threads}")
        here = CellSearch(evaluator, cell, history)
        if cell == quickest:  # where these were timed
            here.trials += [t for t in (tried or floating).trials if not accurate or t.name != accurate.name]
        here.trials.append(Trial(name="FP32", speedup=1, parity=evaluator.parity(FP32, 1, always=True)))
        own, elsewhere = Finalists(floating.branch(), accurate and accurate.branch()), []
        with journal.stage(1 / (len(cells) - number)):
            with journal.stage(FIRST_RUNTIME_SHARE if others else 1):
                here.tune(own)
            for runtime in others:
                elsewhere += here.tune_on(runtime, Finalists(floating, accurate), own)
        outcomes[cell] = Outcome(own, elsewhere, here.trials, _why_fp32(evaluator, bool(own.lossy), tried))
    return outcomes
