"""Tries each rewrite where it matches, and each way to call, and keeps what makes the whole model faster."""

from dataclasses import dataclass, replace

from harness.core import progress
from harness.graph.names import layer_of
from harness.graph.passes.base import Move, Rewrite, Site
from harness.graph.passes.catalog import ON_ANY_GRAPH, ON_FLOAT_GRAPHS, ON_INTEGER_GRAPHS, turn_of
from harness.optimize.search.candidate import Candidate
from harness.optimize.search.early_stages import describe_early_stages, fastest_early_stages
from harness.optimize.search.evaluator import FP32_ROWS, Evaluator
from harness.optimize.search.history import History
from harness.optimize.search.state import Change, SearchState
from harness.records import Cell, Parity
from harness.runtimes.base import CallOption

SWEEPS = 2  # one rewrite can make another pay
GIVE_UP_AFTER = 4  # places in a row where a rewrite gained nothing
FEW_LAYERS = 12
MOST_SHARE_FOR_FLOAT, MOSTLY_OVERHEAD = 0.05, 1e-4  # a layer is small by its share of a call, or its seconds
# Shares of a call's time. A contest cannot show less than 1%.
LEAST_LAYER_SHARE, LEAST_SAVING_SHARE = 0.02, 0.01
WAYS_TIMED, WAYS_REMEMBERED = 3, 10
NEARLY_A_GAIN = 1.01
OVERHEAD_MATTERS_UP_TO = 0.04  # seconds a call
EARLY_STAGES = "early stages in float"


@dataclass
class SpeedSearch:
    """Improves a state in place, for one batch size and thread count."""

    evaluator: Evaluator
    state: SearchState
    cell: Cell
    history: History

    def attempt(self, change: str, candidate: Candidate, exact: bool, is_call: bool = False) -> bool:
        """An `exact` change needs no new check of parity."""
        evaluator, state, cell = self.evaluator, self.state, self.cell
        key = change, candidate.runtime, bool(candidate.recipe), is_call and cell.threads
        if not self.history.is_worth_trying(key, cell):
            return False
        progress.tick(f"Batch {cell.batch}, threads {cell.threads}: {change}")
        speedup, gain, first_look = evaluator.contest(state.best, candidate, cell)
        if gain:
            self.history.confirmed.add(key)
        elif key in self.history.confirmed and first_look and first_look > NEARLY_A_GAIN:
            gain = first_look  # it needs less proof the second time
        rows = FP32_ROWS if evaluator.is_exact(candidate) else None
        parity = evaluator.parity(candidate, rows) if gain and not exact else None
        state.note(change, speedup, state.parity if exact else parity, evaluator.errors.get(candidate))
        fails = parity is not None and not parity.passed
        self.history.note(key, cell, not fails and max(gain or 0, first_look or 0) > NEARLY_A_GAIN)
        if gain and not fails:
            state.advance(Change(change, candidate, gain, is_call=is_call), parity)
        return bool(gain) and not fails

    def rewrite_float_graph(self) -> None:
        for rewrite in ON_FLOAT_GRAPHS:
            candidate = Candidate(None, (*self.state.best.graph_rewrites, rewrite.name))
            if self.evaluator.suits(candidate, rewrite.name) and self.evaluator.matches(candidate):
                self.attempt(rewrite.describe(None), candidate, rewrite.exact)

    def rewrite_whole_graph(self) -> None:
        """Each is proven on the FP32 graph, since the error of INT8 would hide a small fault."""
        evaluator = self.evaluator
        for rewrite in reversed(ON_ANY_GRAPH):  # one that brings others along spares them a contest
            best, moves = self.state.best, tuple(map(Move, (*rewrite.needs, rewrite.name)))
            alone, change = Candidate(None, best.graph_rewrites, moves=moves), rewrite.describe(None)
            if (
                moves[-1] in best.moves
                or not evaluator.suits(best, rewrite.name)
                or not evaluator.matches(alone)
            ):
                continue
            if failures := evaluator.changes_to_function(alone, self.cell, for_int8=best.recipe is not None):
                changed = Parity(passed=False, failures=[f"on the FP32 graph: {each}" for each in failures])
                self.state.note(change, None, changed, evaluator.errors.get(alone))
            else:
                self.attempt(change, best.with_moves(tuple(dict.fromkeys(best.moves + moves))), exact=True)

    def _likeliest(self, base: Candidate, rewrite: Rewrite, site: Site, call_seconds: float) -> Site:
        """Where the ways are many, those that save most on their layers alone."""
        if rewrite.savings is None:
            return site
        key = rewrite.name, repr(site)
        places = self.history.shortlists.get(key, range(len(site.ways)))
        some = Site(site.nodes, [site.ways[place] for place in places])
        savings = dict(zip(places, self.evaluator.savings(base, rewrite.name, some, self.cell), strict=True))
        ranked = sorted(places, key=lambda place: -savings[place])
        self.history.shortlists.setdefault(key, ranked[:WAYS_REMEMBERED])
        worthwhile = [place for place in ranked if savings[place] > LEAST_SAVING_SHARE * call_seconds]
        return Site(site.nodes, [site.ways[place] for place in worthwhile[:WAYS_TIMED]])

    def _try_site(self, rewrite: Rewrite, site: Site) -> bool:
        names, gained = site.nodes, False
        where = layer_of(names[0]) + (f" and {len(names) - 1} like it" if len(names) > 1 else "")
        for way in site.ways:
            best = self.state.best
            others = [move for move in best.moves if move.rewrite != rewrite.name or move.node not in names]
            moves = (*others, *(Move(rewrite.name, name, way) for name in names))
            if set(moves) != set(best.moves):
                change = f"{where}: {rewrite.describe(way)}"
                gained |= self.attempt(change, best.with_moves(moves), rewrite.exact)
        return gained

    def _sweep(self, start: Candidate) -> None:
        """Layers are taken by their time in `start`, the longest first."""
        seconds = self.evaluator.layer_seconds(start, self.cell)
        whole = sum(seconds.values())

        def share(site: Site) -> float:
            return sum(seconds.get(layer, 0) for layer in set(map(layer_of, site.nodes))) / (whole or 1)

        for rewrite in (each for each in ON_INTEGER_GRAPHS if self.cell.batch <= each.largest_batch):
            turn, best, misses = turn_of(rewrite.name), self.state.best, 0
            base = best.with_moves(tuple(move for move in best.moves if turn_of(move.rewrite) < turn))
            for site in sorted(self.evaluator.sites(base, rewrite.name), key=share, reverse=True):
                if misses == GIVE_UP_AFTER or (rewrite.local and share(site) < LEAST_LAYER_SHARE):
                    break
                if (site := self._likeliest(base, rewrite, site, whole)).ways:
                    misses = 0 if self._try_site(rewrite, site) else misses + 1

    def _try_in_float(self, start: Candidate) -> None:
        """A small layer can cost less in float than its conversions do."""
        layers = self.evaluator.builder.layers(self.state.best.graph_rewrites)
        tried = [each for each in layers[:1] if each.is_convolution]
        if len(layers) <= FEW_LAYERS:
            seconds = self.evaluator.layer_seconds(replace(start, runtime=None, call=()), self.cell)
            small = max(MOST_SHARE_FOR_FLOAT * sum(seconds.values()), MOSTLY_OVERHEAD)
            tried += [x for x in layers[len(tried) :] if seconds.get(layer_of(x.name), 0) <= small]
        for layer in tried:
            best = self.state.best
            if (
                len({each.name for each in layers} - {*best.float_layers}) > 1
                and layer.name not in best.float_layers
            ):
                change = f"{layer_of(layer.name)}: leave it in float"
                self.attempt(change, best.with_float_layers([layer.name]), exact=False)

    def _try_early_stages_in_float(self) -> None:
        evaluator, best = self.evaluator, self.state.best
        if self.history.is_worth_trying(EARLY_STAGES, self.cell):
            names = fastest_early_stages(evaluator, best, self.cell)
            gained = names and self.attempt(
                describe_early_stages(names), best.with_float_layers(names), False
            )
            self.history.note(EARLY_STAGES, self.cell, bool(gained))

    def rewrite_integer_graph(self) -> None:
        start = self.state.best
        for _ in range(SWEEPS):
            before = self.state.best
            if self.evaluator.variant(start).runtime.is_onnxruntime:
                self._sweep(start)
            self._try_in_float(start)
            if self.state.best == before:
                break
        self._try_early_stages_in_float()

    def try_call(self, option: CallOption) -> bool:
        best, signature = self.state.best, self.evaluator.signature
        lacks_shapes = option.needs_fixed_shapes and not signature.has_fixed_shapes
        if option.name in best.call or lacks_shapes or (option.needs_threads and self.cell.threads == 1):
            return False
        candidate, exact = best.with_call_option(option.name), option.precision is None
        return self.attempt(option.description, candidate, exact, is_call=exact)

    def tune_call(self) -> None:
        evaluator, best = self.evaluator, self.state.best
        seconds = evaluator.fp32_seconds(self.cell) / (evaluator.speedup(best, self.cell) or 1)
        for option in evaluator.variant(best).runtime.call_options:
            if option.precision is None and not (option.saves_overhead and seconds > OVERHEAD_MATTERS_UP_TO):
                self.try_call(option)
