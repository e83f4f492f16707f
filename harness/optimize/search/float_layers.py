"""Leaves in float the layers that cause the most error for the least time, until parity passes."""

import math

from harness.core import progress
from harness.graph.names import layer_of
from harness.graph.quantization.quantizer import Recipe
from harness.graph.quantization.sensitivity import Block, noise_by_block
from harness.optimize.search.candidate import FP32, Candidate, LayerOutline
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.recovery import level
from harness.optimize.search.state import Change, SearchState
from harness.records import Cell

SENSITIVITY_SHARE = 0.45  # of the time left
PASSES_PER_CONVERSION = 3  # to or from float, and two changes of layout
LEAST_COST = 0.002  # of a call


class _Search:
    def __init__(self, evaluator: Evaluator, state: SearchState, rows: int, cell: Cell) -> None:
        assert state.best.recipe is not None
        self.evaluator, self.state, self.rows, self.cell = evaluator, state, rows, cell
        self.base, self.recipe = state.best, state.best.recipe
        self.every_layer = evaluator.builder.layers(self.base.graph_rewrites)
        self.layers = [layer for layer in self.every_layer if layer.name not in self.recipe.float_layers]

    def _noise(self, blocks: list[Block]) -> dict[Block, float]:
        def sqnr_db(recipe: Recipe) -> float:
            return level(self.evaluator.parity(Candidate(None, self.base.graph_rewrites, recipe), self.rows))

        return noise_by_block(self.recipe, [layer.name for layer in self.every_layer], blocks, sqnr_db)

    def sensitivities(self) -> dict[Block, float]:
        """Of single layers, where time allows."""
        journal, names = self.evaluator.journal, [layer.name for layer in self.layers]

        def block_size() -> int:
            self._noise([(names[0],)])
            before = journal.seconds_left
            self._noise([(names[-1],)])
            needed = len(names) * (before - journal.seconds_left)
            return math.ceil(needed / max(SENSITIVITY_SHARE * journal.seconds_left, 1e-3))

        size = max(1, min(journal.recall(("block size", self.base), block_size), len(names) // 2))
        return self._noise([tuple(names[start : start + size]) for start in range(0, len(names), size)])

    def costs(self) -> tuple[dict[str, float], float]:
        """The microseconds that each layer would add in float, and those of converting one value."""

        def work() -> tuple[dict[str, float], float]:
            feed = self.evaluator.feed(self.cell.batch)
            builder = self.evaluator.builder
            profiles = [builder.profile(each, feed, self.cell.threads) for each in (FP32, self.base)]
            slow, quick = (profile.by_layer() for profile in profiles)
            least = LEAST_COST * profiles[1].microseconds
            layers = {layer.name: layer_of(layer.name) for layer in self.layers}
            extra = {name: max(least, slow[layer] - quick[layer]) for name, layer in layers.items()}
            converters = [node for node in profiles[1].nodes if node.operator.endswith("uantizeLinear")]
            rate = sum(n.microseconds for n in converters) / max(1, sum(n.values for n in converters))
            return extra, PASSES_PER_CONVERSION * rate

        return self.evaluator.journal.recall(("costs", self.base, self.cell), work)

    def ranking(self) -> list[tuple[Block, float]]:
        """Blocks and their costs, by noise removed per microsecond. One beside a float block is cheaper."""
        noise, (extra, rate) = self.sensitivities(), self.costs()
        by_name, blocks = {layer.name: layer for layer in self.layers}, list(noise)
        chosen: dict[Block, float] = {}

        def conversion(layer: LayerOutline, values: int, neighbour: int) -> float:
            if not layer.is_convolution or not 0 <= neighbour < len(blocks):  # floats are there already
                return 0
            cost = rate * self.cell.batch * values
            return -cost if blocks[neighbour] in chosen else cost

        def cost(block: Block) -> float:
            place, own = blocks.index(block), sum(extra[name] for name in block)
            first, last = by_name[block[0]], by_name[block[-1]]
            ends = conversion(first, first.input_values, place - 1)
            ends += conversion(last, last.output_values, place + 1)
            return max(own + ends, own / 4)

        while len(chosen) < len(blocks):
            left = [block for block in blocks if block not in chosen]
            best = max(left, key=lambda block: noise[block] / cost(block))
            chosen[best] = cost(best)
        return list(chosen.items())

    def passes(self, blocks: list[Block], fallback: list[SearchState]) -> bool:
        names = [name for block in blocks for name in block]
        candidate = self.base.with_float_layers(sorted(names))
        listed = ", ".join(dict.fromkeys(map(layer_of, names)))
        name = f"leave {len(names)} of {len(self.layers)} layers in float: {listed}"
        progress.tick(f"Trying {len(names)} of {len(self.layers)} layers in float")
        parity = self.evaluator.parity(candidate)
        self.state.note(name, self.evaluator.speedup(candidate, self.cell), parity)
        if parity.passed:
            fallback.append(self.state.branch())
            gain_db = level(parity) - level(self.state.parity)
            fallback[-1].advance(Change(name, candidate, gain_db=gain_db), parity)
        return parity.passed


def find_float_layers(
    evaluator: Evaluator, state: SearchState, rows: int, cell: Cell, fallback: list[SearchState]
) -> None:
    """Each candidate that passes is added to `fallback`, and has fewer float layers than the one before."""
    search = _Search(evaluator, state, rows, cell)
    if len(search.layers) < 2:
        return
    costs = dict(search.ranking())
    ranked = list(costs)
    too_few, enough = 0, 1
    while not search.passes(ranked[:enough], fallback):
        if enough == len(ranked) - 1:
            return
        too_few, enough = enough, min(2 * enough, len(ranked) - 1)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if search.passes(ranked[:middle], fallback) else (middle, enough)
    kept = ranked[:enough]
    for block in sorted(kept[:-1], key=lambda block: -costs[block]):  # the last is known to be needed
        if search.passes([other for other in kept if other != block], fallback):
            kept.remove(block)
