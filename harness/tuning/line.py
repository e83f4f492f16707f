"""A line of candidates, each better than the last, with all that was tried along the way."""

from dataclasses import dataclass, field

from harness.records.tuning import Step, Trial
from harness.records.variants import Parity
from harness.tuning.workshop import Candidate


@dataclass
class Line:
    best: Candidate
    name: str
    speedup: float = 1.0  # over FP32
    parity: Parity | None = None
    steps: list[Step] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)

    def note(self, name: str, speedup: float | None, parity: Parity | None, error: str | None = None) -> None:
        self.trials.append(Trial(name=name, speedup=speedup or None, parity=parity, error=error))

    def advance(self, candidate: Candidate, step: Step, parity: Parity | None = None) -> None:
        self.best, self.name, self.parity = candidate, step.change, parity or self.parity
        self.speedup *= step.gain or 1
        self.steps.append(step)

    def branch(self) -> "Line":
        return Line(self.best, self.name, self.speedup, self.parity, list(self.steps), list(self.trials))
