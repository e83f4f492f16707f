"""Leaves in float the layers that cause the most error for the least time, until parity passes."""

import math
from time import perf_counter

from harness import progress
from harness.analysis.profile import Profile
from harness.graph.edit import sample_sizes
from harness.graph.names import layer_of
from harness.measure.lanes import Cell
from harness.quantize.layers import Layer
from harness.tuning.line import Change, Line
from harness.tuning.recovery import level
from harness.tuning.referee import FP32, Referee
from harness.tuning.workshop import Candidate

SENSITIVITY_SHARE = 0.45  # of the time left
PASSES_PER_CONVERSION = 3  # to or from float, and two changes of layout
LEAST_COST = 0.002  # of a call

Block = tuple[str, ...]  # neighbouring layers that are judged as one; a single layer where time allows


class _Search:
    def __init__(self, referee: Referee, line: Line, rows: int, cell: Cell) -> None:
        assert line.best.recipe is not None
        self.referee, self.line, self.rows, self.cell = referee, line, rows, cell
        self.base, self.recipe = line.best, line.best.recipe
        self.quantizer = referee.workshop.quantizer(self.base.graph_rewrites)
        self.layers = [layer for layer in self.quantizer.layers if layer.name not in self.recipe.float_layers]

    def _noise(self, block: Block) -> float:
        alone = Candidate(None, self.base.graph_rewrites, self.quantizer.only(self.recipe, block))
        return float(10 ** (-level(self.referee.parity(alone, self.rows)) / 10))

    def sensitivities(self) -> dict[Block, float]:
        """The noise at the model's output, with each block alone quantized."""
        journal, names = self.referee.journal, [layer.name for layer in self.layers]

        def block_size() -> int:
            self._noise((names[0],))
            start = perf_counter()
            self._noise((names[-1],))
            needed = len(names) * (perf_counter() - start)
            return math.ceil(needed / max(SENSITIVITY_SHARE * journal.seconds_left, 1e-3))

        size = max(1, min(journal.recall(("block size", self.base), block_size), len(names) // 2))
        noise = {}
        for start in range(0, len(names), size):
            progress.tick(f"Measuring each layer's sensitivity: {start} of {len(names)}")
            block = tuple(names[start : start + size])
            noise[block] = self._noise(block)
        return noise

    def costs(self) -> tuple[dict[str, float], float]:
        """The microseconds that each layer would add in float, and those of converting one value."""

        def work() -> tuple[dict[str, float], float]:
            job, workshop, feed = self.referee.job, self.referee.workshop, self.referee.feed(self.cell.batch)
            profiles: list[Profile] = [
                job.worker.call(
                    "harness.analysis.profile:profile_file", path, workshop.job.fp32, feed, self.cell.threads
                )
                for path in (workshop.file(FP32), workshop.file(self.base))
            ]
            job.rest()
            slow, quick = (profile.by_layer() for profile in profiles)
            least = LEAST_COST * profiles[1].microseconds
            extra = {
                x.name: max(least, slow[layer_of(x.name)] - quick[layer_of(x.name)]) for x in self.layers
            }
            converters = [node for node in profiles[1].nodes if node.operator.endswith("uantizeLinear")]
            rate = sum(node.microseconds for node in converters) / max(
                1, sum(node.values for node in converters)
            )
            return extra, PASSES_PER_CONVERSION * rate

        return self.referee.journal.recall(("costs", self.base, self.cell), work)

    def ranking(self) -> list[tuple[Block, float]]:
        """Blocks and their costs, by noise removed per microsecond. One beside a float block is cheaper."""
        noise, (extra, rate) = self.sensitivities(), self.costs()
        by_name, blocks = {layer.name: layer for layer in self.layers}, list(noise)
        chosen: dict[Block, float] = {}

        def conversion(layer: Layer, side: str, neighbour: int) -> float:
            if not layer.is_convolution or not 0 <= neighbour < len(blocks):  # floats are there already
                return 0
            cost = rate * self.cell.batch * math.prod(sample_sizes(getattr(layer, side)))
            return -cost if blocks[neighbour] in chosen else cost

        def cost(block: Block) -> float:
            place, own = blocks.index(block), sum(extra[name] for name in block)
            ends = conversion(by_name[block[0]], "source", place - 1) + conversion(
                by_name[block[-1]], "output", place + 1
            )
            return max(own + ends, own / 4)

        while len(chosen) < len(blocks):
            best = max(
                (block for block in blocks if block not in chosen),
                key=lambda block: noise[block] / cost(block),
            )
            chosen[best] = cost(best)
        return list(chosen.items())

    def passes(self, blocks: list[Block], fallback: list[Line]) -> bool:
        names = [name for block in blocks for name in block]
        candidate = self.base.with_recipe(float_layers=(*self.recipe.float_layers, *sorted(names)))
        listed = ", ".join(dict.fromkeys(map(layer_of, names)))
        name = f"leave {len(names)} of {len(self.layers)} layers in float: {listed}"
        progress.tick(f"Trying {len(names)} of {len(self.layers)} layers in float")
        parity = self.referee.parity(candidate)
        self.line.note(name, self.referee.speedup(candidate, self.cell), parity)
        if parity.passed:
            fallback.append(self.line.branch())
            fallback[-1].advance(
                Change(name, candidate, gain_db=level(parity) - level(self.line.parity)), parity
            )
        return parity.passed


def find_float_layers(referee: Referee, line: Line, rows: int, cell: Cell, fallback: list[Line]) -> None:
    """Each candidate that passes is added to `fallback`, and has fewer float layers than the one before."""
    search = _Search(referee, line, rows, cell)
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
