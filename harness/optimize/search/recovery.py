"""Finds an accurate INT8 recipe. Each way to win accuracy back is kept only where it measures as a gain."""

import math
from typing import Any

from harness.core import progress
from harness.graph.passes.catalog import ON_FLOAT_GRAPHS, REWRITES
from harness.graph.quantization.quantizer import Recipe
from harness.optimize.search.candidate import Candidate
from harness.optimize.search.early_stages import describe_early_stages, fastest_early_stages
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.state import Change, SearchState
from harness.records import Cell, Parity

AMPLE_DB, WORTH_KEEPING_DB = 40, 0.2  # well past parity: each decibel makes a veto on the test split rarer
SAFE_MARGIN_DB = 5
# These cost little or no time at run time. Rounding comes late, since equalizing would undo it.
REMEDIES: list[tuple[str, dict[str, Any]]] = [
    ("correct the biases", {"bias_correction": True}),
    ("equalize channels, at strength 0.5", {"equalization": 0.5}),
    ("equalize channels, at strength 0.8", {"equalization": 0.8}),
    ("equalize channels, at strength 1", {"equalization": 1.0}),
    ("calibrate on percentiles", {"calibration": "percentile"}),
    ("round weights with error feedback", {"error_feedback": True}),
    ("leave the biases as they were", {"bias_correction": False}),
]
THROUGH_ACTIVATIONS = "give each channel a scale of its own, through SiLU, hard swish and ReLU6"
DYNAMIC = "scale the inputs of matrix products on each call"


def level(parity: Parity | None) -> float:
    return -200 if parity is None or parity.sqnr_db is None else parity.sqnr_db


def _try(
    evaluator: Evaluator, state: SearchState, name: str, candidate: Candidate, rows: int, cell: Cell
) -> None:
    progress.tick(f"Trying to {name}")
    before, after = evaluator.parity(state.best, rows), evaluator.parity(candidate, rows)
    speed = evaluator.speedup(candidate, cell) if candidate not in evaluator.errors else None
    state.note(name, speed, after, evaluator.errors.get(candidate))
    if (gain := level(after) - level(before)) >= WORTH_KEEPING_DB:
        state.advance(Change(name, candidate, gain_db=gain))
        state.parity = None  # until all the validation rows have been run


def _all_that_match(evaluator: Evaluator) -> tuple[str, ...]:
    found: tuple[str, ...] = ()
    for rewrite in ON_FLOAT_GRAPHS:
        candidate = Candidate(graph_rewrites=(*found, rewrite.name))
        if evaluator.suits(candidate, rewrite.name) and evaluator.matches(candidate):
            found = candidate.graph_rewrites
    return found


def start(evaluator: Evaluator, floating: SearchState, cell: Cell) -> SearchState:
    """Every layer quantized, by the plain recipe."""
    state, name = floating.branch(), "quantize to INT8"
    recipe = Recipe(float_layers=evaluator.builder.kept_float)
    candidate = Candidate(None, floating.best.graph_rewrites, recipe)
    every = Candidate(None, _all_that_match(evaluator), recipe)
    # A rewrite whose gain is lost in the time of FP32 may show in that of INT8.
    added = [each for each in every.graph_rewrites if each not in candidate.graph_rewrites]
    others = [REWRITES[each].describe(None) for each in added]
    if others and evaluator.contest(candidate, every, cell).gain:
        candidate, name = every, ", and ".join([name, *others])
    state.advance(Change(name, candidate, gain=math.inf), evaluator.parity(candidate))
    state.note(name, evaluator.speedup(candidate, cell), state.parity, evaluator.errors.get(candidate))
    return state


def _mend_curved_activations(evaluator: Evaluator, state: SearchState, rows: int, cell: Cell) -> None:
    """This comes first, since its error would hide what the other remedies gain. It costs a pass in SiLU."""
    layers = evaluator.builder.layers(state.best.graph_rewrites)
    if not any(layer.has_curved_activation for layer in layers):
        return
    candidate = state.best.with_recipe(equalization=0.8, through_activations=True, bias_correction=True)
    _try(evaluator, state, THROUGH_ACTIVATIONS, candidate, rows, cell)
    if names := fastest_early_stages(evaluator, state.best, cell):
        _try(evaluator, state, describe_early_stages(names), state.best.with_float_layers(names), rows, cell)


def _is_safe(evaluator: Evaluator, state: SearchState, rows: int) -> bool:
    safe = evaluator.options.min_sqnr + SAFE_MARGIN_DB
    return level(evaluator.parity(state.best, rows)) >= safe and evaluator.parity(state.best).passed


def recover(
    evaluator: Evaluator, state: SearchState, rows: int, cell: Cell, fallback: list[SearchState]
) -> None:
    """Improves the state in place. `fallback` ends with its last state that is known to pass."""
    if state.parity and not state.parity.passed:
        _mend_curved_activations(evaluator, state, rows, cell)
    for name, changes in REMEDIES:
        if state.parity and state.parity.passed and level(state.parity) >= AMPLE_DB:
            return
        if changes.get("error_feedback") and rows < len(evaluator.rows) and _is_safe(evaluator, state, rows):
            break  # for a large model, this takes longer than all the rest
        if (candidate := state.best.with_recipe(**changes)) != state.best:
            _try(evaluator, state, name, candidate, rows, cell)
        if state.parity is None and rows >= len(evaluator.rows):
            _validate(evaluator, state, fallback)
    _validate(evaluator, state, fallback)
    layers = evaluator.builder.layers(state.best.graph_rewrites)
    has_products = any(not layer.is_convolution for layer in layers)
    if (
        state.parity
        and not state.parity.passed
        and has_products
        and evaluator.variant(state.best).runtime.is_onnxruntime
    ):
        _try(evaluator, state, DYNAMIC, state.best.with_recipe(dynamic=True), rows, cell)
        _validate(evaluator, state, fallback)


def _validate(evaluator: Evaluator, state: SearchState, fallback: list[SearchState]) -> None:
    state.parity = evaluator.parity(state.best)
    if state.parity.passed:
        fallback.append(state.branch())
