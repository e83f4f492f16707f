"""The last timing, in fresh processes. The search's own figures would flatter what it chose."""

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


@dataclass
class Confirmation:
    outcome: Outcome
    cell: Cell
    rounds: list[stats.Round]
    names: dict[Candidate, str]  # in those rounds
    plain: list[Candidate]  # the plain INT8 files that passed

    def lead(self, candidate: Candidate, over: Candidate = FP32) -> stats.Ratio:
        ratio = stats.speedup(self.rounds, self.names[candidate], self.names[over])
        assert ratio is not None
        return ratio

    def choices(self) -> list[SearchState]:
        """The one to ship, and then those that a veto falls back to."""
        exact, lossy, states = self.outcome.exact, self.outcome.lossy, [SearchState(FP32, "FP32")]
        if self.lead(exact.best).low > 1:
            states.insert(0, exact)
        if lossy and is_worth_a_loss(self.lead(lossy.best, states[0].best)):
            states.insert(0, lossy)
        return states

    def describe(self, state: SearchState, result: VariantResult, fp32_reason: str) -> TunedFile:
        assert result.parity is not None
        ratio = self.lead(state.best)
        return TunedFile(
            **self.cell._asdict(),
            file=str(result.file),
            choice=state.name,
            reason=None if state is self.outcome.lossy else fp32_reason,
            median_us=1e6 * stats.typical_seconds(self.rounds, self.names[state.best]),
            speedup=ratio.value,
            speedup_low=ratio.low,
            speedup_high=ratio.high,
            disturbed=ratio.disturbed,
            speedup_over_plain=min((self.lead(state.best, each).value for each in self.plain), default=None),
            parity=result.parity,
            other_operators=result.recipe["other_operators"],
            steps=state.steps({candidate: self.lead(candidate).value for candidate in self.names}),
            trials=self.outcome.trials,
        )


def confirm(evaluator: Evaluator, outcome: Outcome, cell: Cell, seconds: float) -> Confirmation:
    """Times the finalists and the files on the way to them together, so that the steps multiply."""
    builder = evaluator.builder
    ready = [(Candidate(ready=key), each.result) for key, each in builder.ready.items()]
    plain = [each for each, result in ready if result.status == "ok" and not result.is_tuned and each != FP32]
    plain = [each for each in plain if each not in evaluator.errors]
    milestones = (outcome.lossy or outcome.exact).milestones(MILESTONES.count(evaluator.weight_bytes))
    with TemporaryDirectory(dir=builder.scratch) as folder:
        paths = {}
        for number, candidate in enumerate(dict.fromkeys([FP32, outcome.exact.best, *milestones, *plain])):
            paths[candidate] = builder.file(candidate) if candidate.ready else Path(folder, f"{number}.onnx")
            if not candidate.ready:
                builder.write(candidate, paths[candidate])
        rounds = evaluator.timer.race(list(paths.values()), cell, evaluator.feed(cell.batch), seconds)
    return Confirmation(outcome, cell, rounds, {each: str(path) for each, path in paths.items()}, plain)
