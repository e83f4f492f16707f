"""The first layers of a CNN have large maps and short sums. INT8 may cost them more than it saves."""

from collections.abc import Iterator

from harness.graph.names import layer_of
from harness.optimize.search.candidate import Candidate, LayerOutline
from harness.optimize.search.evaluator import Evaluator
from harness.records import Cell

AS_FAST, HOPELESS = 0.99, 0.93  # of the fastest so far


def _early_stages(layers: list[LayerOutline]) -> Iterator[list[str]]:
    """Ever more of the first layers. Each list ends where the feature map is smaller than any before."""
    smallest = layers[0].input_values if layers else 0
    for place, layer in enumerate(layers):
        if layer.pixels > 1 and layer.input_values < smallest:
            smallest = layer.input_values
            yield [each.name for each in layers[:place]]


def fastest_early_stages(evaluator: Evaluator, base: Candidate, cell: Cell) -> list[str]:
    """The layers to leave in float, by brief looks. A tie goes to more, since they are the most delicate."""
    fastest, chosen = 1.0, []
    for names in _early_stages(evaluator.builder.layers(base.graph_rewrites)):
        if (candidate := base.with_float_layers(names)) == base:
            continue
        speedup = evaluator.look(base, candidate, cell) or 0
        if speedup < HOPELESS * fastest:
            break
        if speedup > AS_FAST * fastest:
            fastest, chosen = max(fastest, speedup), names
    return chosen


def describe_early_stages(names: list[str]) -> str:
    return f"leave the first {len(names)} layers in float, up to {layer_of(names[-1])}"
