"""Finds an accurate INT8 recipe. Each way to win accuracy back is kept only where it measures as a gain."""

import math
from typing import Any

from harness import progress
from harness.measure.lanes import Cell
from harness.quantize.quantizer import Recipe
from harness.records.variants import Parity
from harness.rewrites.catalog import ON_FLOAT_GRAPHS
from harness.tuning.line import Change, Line
from harness.tuning.referee import Referee
from harness.tuning.workshop import Candidate

AMPLE_DB, WORTH_KEEPING_DB = 40, 0.2  # well past parity: each decibel makes a veto on the test split rarer
# These cost little or no time at run time. Rounding comes late, since equalizing would undo it.
REMEDIES: list[tuple[str, dict[str, Any]]] = [
    ("correct the biases", {"bias_correction": True}),
    ("equalize channels, at strength 0.5", {"equalization": 0.5}),
    ("equalize channels, at strength 0.8", {"equalization": 0.8}),
    ("calibrate on percentiles", {"calibration": "percentile"}),
    ("round weights with error feedback", {"error_feedback": True}),
    ("leave the biases as they were", {"bias_correction": False}),
]
DYNAMIC = "scale the inputs of matrix products on each call"


def level(parity: Parity | None) -> float:
    return -200 if parity is None or parity.sqnr_db is None else parity.sqnr_db


def _try(referee: Referee, line: Line, name: str, candidate: Candidate, rows: int, cell: Cell) -> None:
    progress.tick(f"Trying to {name}")
    before, after = referee.parity(line.best, rows), referee.parity(candidate, rows)
    speed = referee.speedup(candidate, cell) if candidate not in referee.errors else None
    line.note(name, speed, after, referee.errors.get(candidate))
    if (gain := level(after) - level(before)) >= WORTH_KEEPING_DB:
        line.advance(Change(name, candidate, gain_db=gain))
        line.parity = None  # until all the validation rows have been run


def _all_that_match(referee: Referee) -> tuple[int, ...]:
    found: tuple[int, ...] = ()
    for index in range(len(ON_FLOAT_GRAPHS)):
        found += (index,) * referee.matches((*found, index))
    return found


def start(referee: Referee, floating: Line, cell: Cell) -> Line:
    """Every layer quantized, by the plain recipe."""
    line, name = floating.branch(), "quantize to INT8"
    recipe = Recipe(float_layers=referee.workshop.kept_float)
    candidate, every = (
        Candidate(None, floating.best.graph_rewrites, recipe),
        Candidate(None, _all_that_match(referee), recipe),
    )
    # A rewrite whose gain is lost in the time of FP32 may show in that of INT8.
    others = [
        ON_FLOAT_GRAPHS[i].description for i in every.graph_rewrites if i not in candidate.graph_rewrites
    ]
    if others and referee.contest(candidate, every, cell).gain:
        candidate, name = every, ", and ".join([name, *others])
    line.advance(Change(name, candidate, gain=math.inf), referee.parity(candidate))
    line.note(name, referee.speedup(candidate, cell), line.parity, referee.errors.get(candidate))
    return line


def recover(referee: Referee, line: Line, rows: int, cell: Cell, fallback: list[Line]) -> None:
    """Improves the line in place. `fallback` ends with its last state that is known to pass."""
    for name, changes in REMEDIES:
        if line.parity and line.parity.passed and level(line.parity) >= AMPLE_DB:
            return
        if (candidate := line.best.with_recipe(**changes)) != line.best:
            _try(referee, line, name, candidate, rows, cell)
        if line.parity is None and rows >= len(referee.rows):
            _validate(referee, line, fallback)
    _validate(referee, line, fallback)
    layers = referee.workshop.quantizer(line.best.graph_rewrites).layers
    has_products = any(not layer.is_convolution for layer in layers)
    if line.parity and not line.parity.passed and has_products and referee.workshop.for_onnxruntime:
        _try(referee, line, DYNAMIC, line.best.with_recipe(dynamic=True), rows, cell)
        _validate(referee, line, fallback)


def _validate(referee: Referee, line: Line, fallback: list[Line]) -> None:
    line.parity = referee.parity(line.best)
    if line.parity.passed:
        fallback.append(line.branch())
