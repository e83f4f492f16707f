"""Checks a file beyond the samples: inside its range it has to match, and outside it has to refuse."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.core import Arrays, Attempt
from harness.core.conditions import REFUSAL
from harness.core.options import Options
from harness.evaluate.parity import rules
from harness.evaluate.parity.rules import Magnitudes
from harness.evaluate.parity.tally import Tally
from harness.inputs.data.variations import Variation, Variations
from harness.records import SizeRange
from harness.tasks.base import Batch

ROUNDINGS = 30  # how many times the effect of jittering the input that a whole network's rounding may have


@dataclass(frozen=True)
class Mismatch:
    variation: Variation
    failure: str
    feed: Arrays | None = None  # where the file gave other values

    def __str__(self) -> str:
        return f"{self.variation}, {self.failure}"


class VariedCheck:
    """Holds the reference's answers, so that several files are checked on one run of it."""

    def __init__(self, variations: Variations, reference: Attempt, options: Options) -> None:
        self.variations, self.reference, self.options = variations, reference, options
        self._expected: dict[str, Arrays | str] = {}

    def expected(self, variation: Variation) -> Arrays | None:
        """None where the model itself does not take such inputs."""
        if str(variation) not in self._expected:
            self._expected[str(variation)] = self.reference(self.variations.feed(variation))
        answer = self._expected[str(variation)]
        return None if isinstance(answer, str) else answer

    def tally(self, feed: Arrays, expected: Arrays, found: Arrays) -> Tally:
        tally = Tally(self.variations.signature, answers=False)
        tally.add(Batch(feed), expected, found)
        return tally

    def chosen(self, size_range: SizeRange | None, exact: bool) -> list[Variation]:
        """INT8 is fitted to the magnitudes of its data, so it is not held to others."""
        usual = [each for each in self.variations.usual_ones() if exact or each.factor == 1]
        edges = [Variation(sizes) for sizes in size_range.edges] if size_range else []
        return [each for each in usual + edges if self.expected(each) is not None]

    def first_mismatch(
        self, run: Attempt, size_range: SizeRange | None, exact: bool, usual: Magnitudes
    ) -> Mismatch | None:
        found = self.mismatches(run, self.chosen(size_range, exact), size_range, exact, usual)
        return next(iter(found), None)

    def mismatches(
        self,
        run: Attempt,
        tried: list[Variation],
        size_range: SizeRange | None,
        exact: bool,
        usual: Magnitudes,
    ) -> Iterable[Mismatch]:
        for variation in tried:
            if (expected := self.expected(variation)) is None:
                continue
            feed = self.variations.feed(variation)
            found = run(feed)
            if size_range and not size_range.holds(variation.sizes):
                if not isinstance(found, str):
                    yield Mismatch(variation, "which is outside its range, it gives an answer")
            elif isinstance(found, str):
                if not (size_range and size_range.as_at is not None and REFUSAL in found):
                    yield Mismatch(variation, f"it fails where the model runs: {found}")
            else:
                tally = self.tally(feed, expected, found)
                failures = rules.judge_variation(tally, exact, self.options, usual)
                if failures and not self._is_rounding(tally, feed, expected):
                    yield Mismatch(variation, "; ".join(failures), feed)

    def _is_rounding(self, tally: Tally, feed: Arrays, expected: Arrays) -> bool:
        """Far from its data, a model can magnify rounding so much that it does not even match itself."""
        if tally.fault or not self.variations.continuous:
            return False
        if isinstance(again := self.reference(self.variations.jittered(feed)), str):
            return False
        own = self.tally(feed, expected, again).outputs
        return all(
            not output.fault and output.max_error <= ROUNDINGS * own[name].max_error
            for name, output in tally.outputs.items()
            if output.fault or output.needed_tolerance()[1] > self.options.atol
        )
