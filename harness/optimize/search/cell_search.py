"""The search at one batch size and thread count, on each runtime. Whenever it stops, it has an answer."""

from dataclasses import dataclass, field, replace

from harness.graph.passes.catalog import REWRITES
from harness.optimize.search.candidate import FP32, Candidate, ReadyFile
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.history import History
from harness.optimize.search.speed import SpeedSearch
from harness.optimize.search.state import Change, SearchState
from harness.records import Cell, Trial
from harness.runtimes.base import CallOption, Runtime

REWRITING_SHARE = 0.8  # of the time left
FAR_AHEAD = 1.3  # INT8 this much faster leaves FP32 only to fall back on, so that gets no search of its own
WITHIN_REACH = 0.8  # of the first runtime's speed. Another one that is slower than this is left there


@dataclass
class Finalists:
    exact: SearchState  # the fastest FP32 file
    lossy: SearchState | None  # the fastest other one that passes

    @property
    def states(self) -> list[SearchState]:
        return [self.lossy, self.exact] if self.lossy else [self.exact]


@dataclass
class CellSearch:
    evaluator: Evaluator
    cell: Cell
    history: History
    trials: list[Trial] = field(default_factory=list)

    def _improving(self, state: SearchState) -> SpeedSearch:
        state.trials = self.trials
        return SpeedSearch(self.evaluator, state, self.cell, self.history)

    def _speedup(self, candidate: Candidate) -> float:
        return self.evaluator.speedup(candidate, self.cell, always=True) or 0

    def _rounding_options(self, state: SearchState) -> list[CallOption]:
        """They would round the layers of --keep-float too."""
        options = self.evaluator.variant(state.best).runtime.call_options
        return [each for each in options if each.precision and not self.evaluator.options.keep_float]

    def _round_in_the_call(self, found: Finalists) -> None:
        for option in self._rounding_options(found.exact):
            if found.lossy:
                self._improving(found.lossy).try_call(option)
            rounded, rival = found.exact.branch(), found.lossy
            candidate = replace(rounded.best, call=(option.name,))
            if not rival or self.evaluator.contest(rival.best, candidate, self.cell).gain:
                found.lossy = rounded if self._improving(rounded).try_call(option) else rival

    def _rewrite(self, found: Finalists) -> bool:
        """Returns whether FP32 is in the running."""
        exact, lossy = found.exact, found.lossy
        if lossy:
            self._improving(lossy).rewrite_whole_graph()
            in_float = lossy.best.float_layers
            self._improving(lossy).rewrite_integer_graph()
            if len(lossy.best.float_layers) > len(in_float) + 1:  # some rewrites are for float layers
                self._improving(lossy).rewrite_whole_graph()
            moves = tuple(move for move in lossy.best.moves if move.node is None)
            alike = exact.best.with_moves(moves) if moves else exact.best
            if self._speedup(lossy.best) > FAR_AHEAD * self._speedup(alike):
                if moves:
                    exact.advance(Change("; ".join(REWRITES[m.rewrite].describe(None) for m in moves), alike))
                return False
        self._improving(exact).rewrite_whole_graph()
        return True

    def _meet(self, found: Finalists, candidate: Candidate, ready: ReadyFile) -> None:
        """So the answer is never surely slower than a file that was there before."""
        evaluator, is_exact = self.evaluator, self.evaluator.is_exact(candidate)
        if rival := found.exact if is_exact else found.lossy:
            speedup, gain, _ = evaluator.contest(rival.best, candidate, self.cell, always=True)
            leads = gain is not None
        else:  # the last timing judges it against FP32
            speedup = evaluator.speedup(candidate, self.cell, always=True)
            leads = speedup is None or speedup > 1
        is_of_interest = ready.result.status == "ok" and not evaluator.journal.ran_out
        parity = evaluator.parity(candidate, always=True) if leads or is_of_interest else None
        error = evaluator.errors.get(candidate)
        self.trials.append(Trial(name=ready.label, speedup=speedup, parity=parity, error=error))
        if parity and parity.passed and (leads or not rival):
            options = evaluator.variant(candidate).runtime.call_options
            own = [option for option in options if option.name in candidate.call]
            file = replace(candidate, call=tuple(option.name for option in own if option.precision))
            state = SearchState(file, ready.label, parity, [Change(ready.label, file)])
            for option in own:
                if not option.precision:
                    called = state.best.with_call_option(option.name)
                    state.advance(Change(option.description, called, is_call=True))
            found.exact, found.lossy = (state, found.lossy) if is_exact else (found.exact, state)

    def _meet_ready_files(self, found: Finalists, tuned: bool) -> None:
        runtime, variant = found.exact.best.runtime, self.evaluator.variant(found.exact.best)
        for key, ready in self.evaluator.builder.ready.items():
            result = ready.result
            is_for_it = result.name == variant.name if tuned else not result.is_tuned and runtime is None
            is_idle = key == FP32.ready or (result.status != "ok" and self.evaluator.is_slow(self.cell))
            if is_for_it and result.serves(self.cell) and not is_idle:
                self._meet(found, Candidate(ready=key, runtime=runtime, call=result.call), ready)

    def tune(self, found: Finalists) -> Finalists:
        journal, exact_matters = self.evaluator.journal, True
        if lossy := found.lossy:
            self.trials.append(
                Trial(name=lossy.name, speedup=self._speedup(lossy.best) or None, parity=lossy.parity)
            )
        with journal.stage(REWRITING_SHARE):
            exact_matters = self._rewrite(found)
            self._round_in_the_call(found)
        self._meet_ready_files(found, tuned=False)
        with journal.stage(1):
            for state in found.states if exact_matters else found.states[:1]:
                self._improving(state).tune_call()
        if found.lossy and not exact_matters:
            found.exact = found.exact.called_as(found.lossy)
        self._meet_ready_files(found, tuned=True)
        return found

    def _ported(self, state: SearchState, runtime: Runtime) -> SearchState:
        standard = tuple(name for name in state.best.graph_rewrites if REWRITES[name].standard)
        candidate = Candidate(None, standard, state.best.recipe, runtime=runtime.name)
        name = f"{'quantize to INT8, and ' if candidate.recipe else ''}run it on {runtime.name}"
        for_accuracy = [change for change in state.changes if change.gain_db is not None]
        return SearchState(candidate, name, None, [Change(name, candidate), *for_accuracy])

    def _could_lead(self, state: SearchState, own: Finalists) -> bool:
        """At a brief look, with the rewrites and the calls that are likely to help."""
        moves = tuple(move for move in own.states[0].best.moves if REWRITES[move.rewrite].standard)
        best = max(self._speedup(each.ordinary) for each in own.states)
        for call in [*((option.name,) for option in self._rounding_options(state)), ()]:
            candidate = replace(state.best, moves=moves, call=call)
            speedup = self.evaluator.speedup(candidate, self.cell)
            if speedup and speedup > WITHIN_REACH * best:
                return True
        self.trials.append(
            Trial(name=state.name, speedup=speedup, error=self.evaluator.errors.get(candidate))
        )
        return False

    def tune_on(self, runtime: Runtime, start: Finalists, own: Finalists) -> list[SearchState]:
        """With the recipe that was found on the first runtime. Returns those that may beat its finalists."""
        exact, lossy = self._ported(start.exact, runtime), None
        if not self.history.is_worth_trying(runtime.name, self.cell):
            return []
        if start.lossy and (recipe := start.lossy.best.recipe) and not recipe.dynamic:
            lossy = self._ported(start.lossy, runtime)
        if lossy and self._could_lead(lossy, own):
            lossy.parity = self.evaluator.parity(lossy.best)
        lossy = lossy if lossy and lossy.parity and lossy.parity.passed else None
        could_lead = lossy is not None or self._could_lead(exact, own)
        self.history.note(runtime.name, self.cell, could_lead)
        found = self.tune(Finalists(exact, lossy)).states if could_lead else []
        best = max(self._speedup(each.best) for each in own.states)
        return [state for state in found if self._speedup(state.best) > WITHIN_REACH * best]
