"""The best candidate so far, the changes that led to it, and all that was tried along the way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from harness.optimize.search.candidate import Candidate
from harness.records import Parity, Step, Trial


@dataclass(frozen=True)
class Change:
    description: str
    result: Candidate
    gain: float = 1  # as the search saw it. The report has a later figure
    gain_db: float | None = None  # for a change that is made for accuracy
    is_call: bool = False  # it leaves the file as it is


@dataclass
class SearchState:
    best: Candidate
    name: str
    parity: Parity | None = None
    changes: list[Change] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)

    def note(self, name: str, speedup: float | None, parity: Parity | None, error: str | None = None) -> None:
        trial = Trial(name=name, speedup=speedup, parity=parity, error=error)
        if trial not in self.trials:  # a second sweep recalls what the first one measured
            self.trials.append(trial)

    def advance(self, change: Change, parity: Parity | None = None) -> None:
        self.best, self.name, self.parity = change.result, change.description, parity or self.parity
        if change.gain_db is not None:  # its cost in time counts towards the quantization that it mends
            place = max(i for i, each in enumerate(self.changes) if each.gain_db is None)
            self.changes[place] = replace(self.changes[place], result=change.result)
        self.changes.append(change)

    def branch(self) -> SearchState:
        return replace(self, changes=list(self.changes), trials=list(self.trials))

    def called_as(self, other: SearchState) -> SearchState:
        """This file, with the other's call."""
        changes = [change for change in self.changes if not change.is_call]
        state = replace(self.branch(), best=self.ordinary, changes=changes)
        for change in other.changes:
            if change.is_call:
                called = state.best.with_call_option(change.result.call[-1])
                state.advance(replace(change, result=called))
        return state

    def milestones(self, most: int) -> list[Candidate]:
        """The best, its file with the ordinary call, and those on the way that gained most."""
        for_speed = sorted((c for c in self.changes if c.gain_db is None), key=lambda change: -change.gain)
        return list(dict.fromkeys([self.best, self.ordinary, *(c.result for c in for_speed)]))[:most]

    @property
    def ordinary(self) -> Candidate:
        """The best, without the options of its call that only save time."""
        options = {change.result.call[-1] for change in self.changes if change.is_call}
        return replace(self.best, call=tuple(name for name in self.best.call if name not in options))

    def steps(self, speedups: Mapping[Candidate, float]) -> list[Step]:
        """A change whose result has no speedup here is listed together with the next."""
        steps, pending, before = [], [], 1.0
        for change in self.changes:
            if change.gain_db is not None:
                steps.append(Step(change=change.description, gain_db=change.gain_db))
                continue
            pending.append(change.description)
            if change.result in speedups:
                steps.append(Step(change="; ".join(pending), gain=speedups[change.result] / before))
                pending, before = [], speedups[change.result]
        return steps
