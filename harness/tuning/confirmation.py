"""The last timing, in fresh processes. The search's own figures would flatter what it chose."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.budget import Budget
from harness.measure import stats
from harness.measure.lanes import Cell
from harness.measure.verdict import is_worth_a_loss
from harness.records.tuning import TunedFile
from harness.records.variants import VariantResult
from harness.tuning.line import Line
from harness.tuning.referee import FP32, Referee
from harness.tuning.search import Outcome
from harness.tuning.workshop import Candidate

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

    def choices(self) -> list[Line]:
        """The one to ship, and then those that a veto falls back to."""
        exact, lossy, lines = self.outcome.exact, self.outcome.lossy, [Line(FP32, "FP32")]
        if self.lead(exact.best).low > 1:
            lines.insert(0, exact)
        if lossy and is_worth_a_loss(self.lead(lossy.best, lines[0].best)):
            lines.insert(0, lossy)
        return lines

    def describe(self, line: Line, result: VariantResult) -> TunedFile:
        assert result.parity is not None
        ratio = self.lead(line.best)
        return TunedFile(
            **self.cell._asdict(),
            file=str(result.file),
            choice=line.name,
            reason=None if line is self.outcome.lossy else self.outcome.reason,
            median_us=1e6 * stats.typical_seconds(self.rounds, self.names[line.best]),
            speedup=ratio.value,
            speedup_low=ratio.low,
            speedup_high=ratio.high,
            disturbed=ratio.disturbed,
            speedup_over_plain=min((self.lead(line.best, each).value for each in self.plain), default=None),
            parity=result.parity,
            other_operators=result.recipe["other_operators"],
            steps=line.steps({candidate: self.lead(candidate).value for candidate in self.names}),
            trials=self.outcome.trials,
        )


def confirm(referee: Referee, outcome: Outcome, cell: Cell, seconds: float) -> Confirmation:
    """Times the finalists and the files on the way to them together, so that the steps multiply."""
    workshop, job = referee.workshop, referee.job
    ready = [(Candidate(ready=key), each.result) for key, each in workshop.ready.items()]
    plain = [each for each, result in ready if result.status == "ok" and not result.batch and each != FP32]
    plain = [each for each in plain if each not in referee.errors]
    milestones = (outcome.lossy or outcome.exact).milestones(MILESTONES.count(job.facts.weight_bytes))
    with TemporaryDirectory(dir=job.scratch) as folder:
        paths = {}
        for number, candidate in enumerate(dict.fromkeys([FP32, outcome.exact.best, *milestones, *plain])):
            paths[candidate] = workshop.file(candidate) if candidate.ready else Path(folder, f"{number}.onnx")
            if not candidate.ready:
                workshop.write(candidate, paths[candidate])
        rounds = referee.arena.race(list(paths.values()), cell, referee.feed(cell.batch), seconds)
    return Confirmation(outcome, cell, rounds, {each: str(path) for each, path in paths.items()}, plain)
