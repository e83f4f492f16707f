"""Tries each rewrite where it matches, and keeps it where the whole model gets faster."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness import progress
from harness.graph.edit import settings, sizes
from harness.graph.names import layer_of
from harness.measure.lanes import Cell
from harness.rewrites.base import Rewrite
from harness.rewrites.catalog import ON_FLOAT_GRAPHS, ON_INTEGER_GRAPHS, Move
from harness.tuning.line import Change, Line
from harness.tuning.referee import Referee
from harness.tuning.workshop import Candidate

SWEEPS = 2  # one rewrite can make another pay
GIVE_UP_AFTER = 4  # places in a row where a rewrite gained nothing
FEW_LAYERS = 12
FP32_ROWS = 8  # its tolerance is so tight that a few rows show any fault


def attempt(referee: Referee, line: Line, change: str, candidate: Candidate, cell: Cell, exact: bool) -> bool:
    progress.tick(f"Batch {cell.batch}, threads {cell.threads}: {change}")
    speedup, gain = referee.contest(line.best, candidate, cell)
    rows = None if candidate.recipe else FP32_ROWS
    parity = referee.parity(candidate, rows) if gain and not exact else None
    line.note(change, speedup, line.parity if exact else parity, referee.errors.get(candidate))
    if not gain or (parity and not parity.passed):
        return False
    line.advance(Change(change, candidate, gain), parity)
    return True


def rewrite_float_graph(referee: Referee, line: Line, cell: Cell) -> None:
    for index, rewrite in enumerate(ON_FLOAT_GRAPHS):
        rewrites = (*line.best.graph_rewrites, index)
        if referee.matches(rewrites):
            attempt(referee, line, rewrite.description, Candidate(graph_rewrites=rewrites), cell, exact=False)


def _places(referee: Referee, line: Line, rewrite: Rewrite) -> Iterator[tuple[list[str], list[Any]]]:
    """Nodes of one shape are changed together: alone, each might gain too little to measure."""
    order = list(ON_INTEGER_GRAPHS)
    earlier = tuple(move for move in line.best.moves if order.index(move.rewrite) < order.index(rewrite.name))
    alike: dict[str, list[str]] = defaultdict(list)
    ways = {}
    for node in referee.workshop.graph(replace(line.best, moves=earlier)).graph:
        if found := list(rewrite.ways(node)):
            kind = repr((node.op_type, [sizes(value) for value in node.inputs], settings(node), found))
            alike[kind].append(str(node.name))
            ways[kind] = found
    return ((names, ways[kind]) for kind, names in alike.items())


def _sweep(referee: Referee, line: Line, cell: Cell) -> None:
    for rewrite in ON_INTEGER_GRAPHS.values():
        misses = 0
        for names, ways in _places(referee, line, rewrite):
            where = layer_of(names[0]) + (f" and {len(names) - 1} like it" if len(names) > 1 else "")
            gained = False
            for way in ways:
                others = [
                    move for move in line.best.moves if move.rewrite != rewrite.name or move.node not in names
                ]
                moves = (*others, *(Move(rewrite.name, name, way) for name in names))
                if set(moves) != set(line.best.moves):
                    change = f"{where}: {rewrite.describe(way)}"
                    gained |= attempt(
                        referee, line, change, replace(line.best, moves=moves), cell, rewrite.exact
                    )
            misses = 0 if gained else misses + 1
            if misses == GIVE_UP_AFTER:
                break


def _try_in_float(referee: Referee, line: Line, cell: Cell) -> None:
    """A small layer can cost less in float than its conversions do."""
    layers = referee.workshop.quantizer(line.best.graph_rewrites).layers
    for layer in layers if len(layers) <= FEW_LAYERS else (layers[0], layers[-1]):
        floats = line.best.recipe.float_layers if line.best.recipe else ()
        if layer.name not in floats and len({*floats} & {each.name for each in layers}) + 1 < len(layers):
            candidate = line.best.with_recipe(float_layers=(*floats, layer.name))
            attempt(referee, line, f"{layer_of(layer.name)}: leave it in float", candidate, cell, exact=False)


def speed_up(referee: Referee, line: Line, cell: Cell) -> None:
    """Improves an INT8 line in place, for one batch size and thread count."""
    line.trials = [trial for trial in line.trials if trial.name != line.name]
    line.note(line.name, referee.speedup(line.best, cell, always=True), line.parity)
    for _ in range(SWEEPS):
        before = line.best
        if referee.workshop.for_onnxruntime:
            _sweep(referee, line, cell)
        _try_in_float(referee, line, cell)
        if line.best == before:
            break
