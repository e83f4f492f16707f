"""Tries each rewrite where it matches, and keeps it where the whole model gets faster."""

from dataclasses import replace

from harness.core import progress
from harness.graph.names import layer_of
from harness.graph.passes.base import Move
from harness.graph.passes.catalog import ON_FLOAT_GRAPHS, ON_INTEGER_GRAPHS, turn_of
from harness.optimize.search.candidate import Candidate
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.state import Change, SearchState
from harness.records import Cell

SWEEPS = 2  # one rewrite can make another pay
GIVE_UP_AFTER = 4  # places in a row where a rewrite gained nothing
FEW_LAYERS = 12
FP32_ROWS = 8  # its tolerance is so tight that a few rows show any fault


def attempt(
    evaluator: Evaluator, state: SearchState, change: str, candidate: Candidate, cell: Cell, exact: bool
) -> bool:
    progress.tick(f"Batch {cell.batch}, threads {cell.threads}: {change}")
    speedup, gain = evaluator.contest(state.best, candidate, cell)
    rows = None if candidate.recipe else FP32_ROWS
    parity = evaluator.parity(candidate, rows) if gain and not exact else None
    state.note(change, speedup, state.parity if exact else parity, evaluator.errors.get(candidate))
    if not gain or (parity and not parity.passed):
        return False
    state.advance(Change(change, candidate, gain), parity)
    return True


def rewrite_float_graph(evaluator: Evaluator, state: SearchState, cell: Cell) -> None:
    for rewrite in ON_FLOAT_GRAPHS:
        rewrites = (*state.best.graph_rewrites, rewrite.name)
        if evaluator.matches(rewrites):
            attempt(evaluator, state, rewrite.describe(None), Candidate(None, rewrites), cell, rewrite.exact)


def _sweep(evaluator: Evaluator, state: SearchState, cell: Cell) -> None:
    for rewrite in ON_INTEGER_GRAPHS:
        earlier = tuple(move for move in state.best.moves if turn_of(move.rewrite) < turn_of(rewrite.name))
        misses = 0
        for names, ways in evaluator.sites(replace(state.best, moves=earlier), rewrite.name):
            where = layer_of(names[0]) + (f" and {len(names) - 1} like it" if len(names) > 1 else "")
            gained = False
            for way in ways:
                others = [m for m in state.best.moves if m.rewrite != rewrite.name or m.node not in names]
                moves = (*others, *(Move(rewrite.name, name, way) for name in names))
                if set(moves) != set(state.best.moves):
                    change = f"{where}: {rewrite.describe(way)}"
                    candidate = replace(state.best, moves=moves)
                    gained |= attempt(evaluator, state, change, candidate, cell, rewrite.exact)
            misses = 0 if gained else misses + 1
            if misses == GIVE_UP_AFTER:
                break


def _try_in_float(evaluator: Evaluator, state: SearchState, cell: Cell) -> None:
    """A small layer can cost less in float than its conversions do."""
    layers = evaluator.builder.layers(state.best.graph_rewrites)
    tried = layers if len(layers) <= FEW_LAYERS else [layers[0], layers[-1]]
    for layer in tried:
        floats = state.best.recipe.float_layers if state.best.recipe else ()
        if layer.name not in floats and len({*floats} & {each.name for each in layers}) + 1 < len(layers):
            candidate = state.best.with_recipe(float_layers=(*floats, layer.name))
            change = f"{layer_of(layer.name)}: leave it in float"
            attempt(evaluator, state, change, candidate, cell, exact=False)


def speed_up(evaluator: Evaluator, state: SearchState, cell: Cell) -> None:
    """Improves an INT8 state in place, for one batch size and thread count."""
    state.trials = [trial for trial in state.trials if trial.name != state.name]
    state.note(state.name, evaluator.speedup(state.best, cell, always=True), state.parity)
    for _ in range(SWEEPS):
        before = state.best
        _sweep(evaluator, state, cell)
        _try_in_float(evaluator, state, cell)
        if state.best == before:
            break
