"""The last timing, in fresh processes. The search's own figures would flatter what it chose."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.core import Budget
from harness.evaluate.timing import stats
from harness.evaluate.timing.verdict import is_worth_a_loss
from harness.optimize.search.candidate import FP32, Candidate
from harness.optimize.search.evaluator import Evaluator
from harness.optimize.search.stages import Outcome
from harness.optimize.search.state import SearchState
from harness.records import Cell, TunedFile, VariantResult

MILESTONES = Budget(2**30, 2, 8)  # bytes of weights, since all are loaded at once
MILESTONE_SECONDS = Budget(0.4, 2, 8)  # of one call of each
ONE_FILE_WITHIN = 1.03
SMALLEST_LEAD = 1.01


@dataclass
class Confirmation:
    outcome: Outcome
    cell: Cell
    rounds: list[stats.Round]
    names: dict[Candidate, str]  # in those rounds
    plain: list[Candidate]  # the plain INT8 files that passed
    lossy: set[Candidate]
    common: SearchState | None  # the file that may serve every cell, with this one's call

    def lead(self, candidate: Candidate, over: Candidate = FP32) -> stats.Ratio:
        ratio = stats.speedup(self.rounds, self.names[candidate], self.names[over])
        assert ratio is not None
        return ratio

    def _beats(self, state: SearchState, other: SearchState, least: float = 1) -> bool:
        lead = self.lead(state.best, other.best)
        loses_accuracy = state.best in self.lossy and other.best not in self.lossy
        return is_worth_a_loss(lead) if loses_accuracy else lead.low > least

    def choices(self) -> list[SearchState]:
        """The one to ship on the first runtime, and then those that a veto falls back to."""
        states = [SearchState(FP32, "FP32")]
        for state in reversed(self.outcome.own.states):
            if self._beats(state, states[0]):
                states.insert(0, state)
        return states

    def faster_elsewhere(self) -> SearchState | None:
        own = best = self.choices()[0]
        for state in reversed(self.outcome.others):
            best = state if self._beats(state, best, SMALLEST_LEAD) else best
        return None if best is own else best

    @property
    def common_will_do(self) -> bool:
        lead = self.common and self.lead(self.choices()[0].best, self.common.best)
        return bool(lead and lead.value < ONE_FILE_WITHIN and not lead.disturbed)

    def describe(self, state: SearchState, result: VariantResult, fp32_reason: str) -> TunedFile:
        assert result.parity is not None
        ratio, has_call = self.lead(state.best), state.ordinary != state.best and state.ordinary in self.names
        return TunedFile(
            **self.cell._asdict(),
            file=str(result.file),
            variant=result.name,
            call=state.best.call,
            call_gain=ratio.value / self.lead(state.ordinary).value if has_call else None,
            choice=state.name,
            reason=None if state.best in self.lossy else fp32_reason,
            median_us=1e6 * stats.typical_seconds(self.rounds, self.names[state.best]),
            speedup=ratio.value,
            speedup_low=ratio.low,
            speedup_high=ratio.high,
            disturbed=ratio.disturbed,
            speedup_over_plain=min((self.lead(state.best, each).value for each in self.plain), default=None),
            parity=result.parity,
            other_operators=result.recipe["other_operators"],
            steps=state.steps({candidate: self.lead(candidate).value for candidate in self.names}),
            trials=self.outcome.trials if state.best.runtime is None else [],
        )


def commonest(outcomes: Mapping[Cell, Outcome]) -> SearchState | None:
    """The file that most cells lean to, or of those the one for the largest batch."""
    leaders = [outcomes[cell].own.states[0] for cell in sorted(outcomes, reverse=True)]
    counts = Counter(state.best.file for state in leaders)
    return max(leaders, key=lambda state: counts[state.best.file]) if len(leaders) > 1 else None


def confirm(
    evaluator: Evaluator, outcome: Outcome, common: SearchState | None, cell: Cell, seconds: float
) -> Confirmation:
    """Times the finalists and the files on the way to them together, so that the steps multiply."""
    builder, leader = evaluator.builder, outcome.own.states[0]
    ready = [(Candidate(ready=key), each.result) for key, each in builder.ready.items()]
    plain = [each for each, result in ready if result.status == "ok" and not result.is_tuned and each != FP32]
    plain = [each for each in plain if each not in evaluator.errors]
    common = common and (leader if common.best.file == leader.best.file else common.called_as(leader))
    rivals = [*outcome.own.states, *outcome.others, *filter(None, [common])]
    is_slow = evaluator.is_slow(cell)
    if is_slow:
        plain = sorted(plain, key=lambda each: -(evaluator.speedup(each, cell, always=True) or 0))[:1]
    entrants = [FP32, leader.ordinary, *(state.best for state in rivals), *plain]
    entrants += [state.ordinary for state in rivals if not is_slow or state in outcome.others]
    affordable = MILESTONE_SECONDS.count(evaluator.fp32_seconds(cell))
    entrants += leader.milestones(min(affordable, MILESTONES.count(evaluator.weight_bytes)))
    with TemporaryDirectory(dir=builder.scratch) as folder:
        paths = {}
        for number, file in enumerate(dict.fromkeys(each.file for each in entrants)):
            paths[file] = builder.file(file) if file.ready else Path(folder, f"{number}.onnx")
            if not file.ready:
                builder.write(file, paths[file])
        files = {each: evaluator.runnable(each, paths[each.file]) for each in entrants}
        rounds = evaluator.timer.race(list(files.values()), cell, evaluator.feed(cell.batch), seconds)
    names = {each: str(file) for each, file in files.items()}
    lossy = {each for each in entrants if not evaluator.is_exact(each)}
    return Confirmation(outcome, cell, rounds, names, plain, lossy, common)
