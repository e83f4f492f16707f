"""Measures candidates: their speed in pairs, and their parity on validation rows."""

import functools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from harness.core import Arrays, Precision, UnexpectedError, VariantError
from harness.core.options import Options
from harness.core.storage import refuse_full_disk
from harness.evaluate.parity import rules
from harness.evaluate.parity.check import proving_batches
from harness.evaluate.parity.tally import Tally
from harness.evaluate.parity.varied import VariedCheck
from harness.evaluate.timing.calls import SLOW_CALL
from harness.graph.passes.base import Site
from harness.graph.passes.catalog import REWRITES
from harness.inputs.data.samples import Split
from harness.inputs.data.variations import Variations
from harness.inputs.stages import ModelData
from harness.optimize.search.builder import CandidateBuilder
from harness.optimize.search.candidate import FP32, Candidate, variant_of
from harness.optimize.search.journal import Journal
from harness.optimize.search.pair_timer import CHALLENGER, CHAMPION, Contest, PairTimer, Runnable
from harness.records import Cell, Parity
from harness.runtimes.base import Target, Variant
from harness.runtimes.onnxruntime import ORT_FP32
from harness.tasks.base import Batch

# The margin, so that what passes here passes on the test split too. A count of right answers is the noisiest.
MARGIN_DB, COUNTED_DROP_SHARE, SMOOTH_DROP_SHARE = 1.0, 0.5, 0.8
NO_MARGIN_NEEDED_DB = 30
FP32_ROWS = 8  # its tolerance is so tight that a few rows show any fault


class RewriteFault(UserWarning):
    """A programming error cost the search a candidate. The project's tests make this an error."""


def _with_margin(options: Options, parity: Parity, tally: Tally) -> Options:
    share = SMOOTH_DROP_SHARE
    if options.metric or not all(judge.is_smooth for judge in tally.judges):
        share = 1 if (parity.sqnr_db or 0) >= NO_MARGIN_NEEDED_DB else COUNTED_DROP_SHARE
    return options.changed(min_sqnr=options.min_sqnr + MARGIN_DB, max_drop=options.max_drop * share)


class Evaluator:
    def __init__(
        self,
        data: ModelData,
        rows: Split,
        weight_bytes: int,
        options: Options,
        builder: CandidateBuilder,
        timer: PairTimer,
        journal: Journal,
    ) -> None:
        self.signature, self.rows = data.signature, rows
        self.weight_bytes, self.options = weight_bytes, options
        self.builder, self.timer, self.journal = builder, timer, journal
        self.batch = proving_batches(data.signature, rows, weight_bytes)[0]
        self.errors: dict[Candidate, str] = {}
        self.feed = functools.cache(data.feed)
        self._speedups: dict[tuple[Candidate, Cell], float | None] = {}
        self._reference: dict[int, list[Arrays]] = {}
        variations = Variations(rows, data.signature, weight_bytes)
        self._run_fp32 = partial(timer.attempt, CHAMPION, self.runnable(FP32))
        self._varied = VariedCheck(variations, self._run_fp32, options)

    def variant(self, candidate: Candidate) -> Variant:
        return variant_of(candidate, self.builder.variants)

    def runnable(self, candidate: Candidate, path: Path | None = None) -> Runnable:
        path = path or self.builder.file(candidate)
        target = Target(path, call=candidate.call, shapes_vary=self.signature.real_batches)
        return Runnable(self.variant(candidate).loader, target)

    def call_precision(self, candidate: Candidate) -> Precision | None:
        options = self.variant(candidate).runtime.call_options
        return next(
            (each.precision for each in options if each.precision and each.name in candidate.call), None
        )

    def is_exact(self, candidate: Candidate) -> bool:
        is_fp32 = (
            self.builder.ready[candidate.ready].result.is_fp32 if candidate.ready else not candidate.recipe
        )
        return is_fp32 and not self.call_precision(candidate)

    def _failure(self, error: VariantError) -> str:
        refuse_full_disk(self.builder.scratch)
        if isinstance(error, UnexpectedError):
            warnings.warn(RewriteFault(f"a fault in the harness cost a candidate: {error}"), stacklevel=1)
        return str(error)

    def _ask(
        self, candidate: Candidate, question: tuple[Any, ...], work: Callable[[], Any], always: bool
    ) -> Any:
        """None for a candidate that cannot be built or run."""

        def attempt() -> Any:
            try:
                return {"answer": work()}
            except VariantError as error:
                return {"error": self._failure(error)}

        outcome = self.journal.recall((candidate, *question), attempt, always)
        if "error" in outcome:
            self.errors[candidate] = outcome["error"]
        return outcome.get("answer")

    def suits(self, candidate: Candidate, rewrite: str) -> bool:
        return REWRITES[rewrite].standard or self.variant(candidate).runtime.is_onnxruntime

    def matches(self, candidate: Candidate) -> bool:
        """Whether the last rewrite or move of an FP32 candidate finds its pattern."""
        return bool(self._ask(candidate, ("matches",), partial(self.builder.matches, candidate), False))

    def sites(self, candidate: Candidate, rewrite: str) -> list[Site]:
        try:
            return self.builder.sites(candidate, rewrite) if self.suits(candidate, rewrite) else []
        except VariantError as error:
            self._failure(error)
            return []

    def savings(self, candidate: Candidate, rewrite: str, site: Site, cell: Cell) -> list[float]:
        """The seconds that each way would save, by a rough timing of its layers alone."""
        work = partial(self.builder.savings, candidate, rewrite, site, cell)
        return self._ask(candidate, ("savings", rewrite, site, cell), work, False) or [0] * len(site.ways)

    def layer_seconds(self, candidate: Candidate, cell: Cell) -> dict[str, float]:
        def work() -> dict[str, float]:
            profile = self.builder.profile(candidate, self.feed(cell.batch), cell.threads)
            return {name: each / 1e6 for name, each in profile.by_layer().items()}

        return self._ask(candidate, ("profile", cell), work, False) or {}

    def fp32_seconds(self, cell: Cell) -> float:
        """Of one call, roughly."""
        return cell.batch * (self.builder.ready[ORT_FP32.name].result.seconds_per_sample or 0)

    def is_slow(self, cell: Cell) -> bool:
        """Whether each look at FP32 costs more time than it is worth."""
        return self.fp32_seconds(cell) > SLOW_CALL

    def look(
        self, baseline: Candidate, candidate: Candidate, cell: Cell, always: bool = False
    ) -> float | None:
        """The speedup, from a brief look. It can rule a candidate out, but never in."""

        def work() -> float | None:
            first, second = map(self.runnable, (baseline, candidate))
            return self.timer.speedup(first, second, cell, self.feed(cell.batch))

        speedup: float | None = self._ask(candidate, ("speedup", baseline, cell), work, always)
        return speedup

    def speedup(self, candidate: Candidate, cell: Cell, always: bool = False) -> float | None:
        """Over FP32, from a brief look."""
        if not self._speedups.get((candidate, cell)):
            found = 1 if candidate == FP32 else self.look(FP32, candidate, cell, always)
            self._speedups[candidate, cell] = found
        return self._speedups[candidate, cell]

    def contest(
        self, champion: Candidate, challenger: Candidate, cell: Cell, always: bool = False
    ) -> Contest:
        """Where calls are slow, FP32 sits it out, and the speedup follows from the champion's."""

        def work() -> Contest:
            files = map(self.runnable, (champion if self.is_slow(cell) else FP32, champion, challenger))
            baseline, best, new = files
            return self.timer.contest(baseline, best, new, cell, self.feed(cell.batch))

        found = Contest(*self._ask(challenger, ("contest", champion, cell), work, always) or ())
        if self.is_slow(cell):
            factors = self.speedup(champion, cell, always=True), found.gain or found.first_look
            found = found._replace(speedup=factors[0] and factors[1] and factors[0] * factors[1])
        self._speedups.setdefault((challenger, cell), found.speedup)
        return found

    def changes_to_function(self, candidate: Candidate, cell: Cell, for_int8: bool) -> list[str]:
        """For an FP32 candidate. The timed batch is checked too: whatever made it faster is at work there."""
        if not (parity := self.parity(candidate, FP32_ROWS, any_magnitude=not for_int8)).passed:
            return parity.failures

        def work() -> list[str]:
            feed, file = self.feed(cell.batch), self.runnable(candidate)
            expected, found = self._run_fp32(feed), self.timer.attempt(CHALLENGER, file, feed)
            if isinstance(expected, str) or isinstance(found, str):
                return [each for each in (expected, found) if isinstance(each, str)]
            tally = self._varied.tally(feed, expected, found)
            return rules.judge_variation(tally, True, self.options, parity.magnitudes)

        failures: list[str] | None = self._ask(candidate, ("changes", cell.batch), work, False)
        return [self.errors[candidate]] if failures is None else failures

    def _outputs(self, candidate: Candidate, count: int, always: bool) -> Iterator[tuple[Batch, Arrays]]:
        file, fixed = self.runnable(candidate), self.signature.fixed_batch
        for batch in self.rows.first(count).batches(self.batch, full=bool(fixed)):
            if not always:
                self.journal.pause()
            yield batch, self.timer.outputs(file, batch.feed)

    def _judge(self, candidate: Candidate, count: int, always: bool, any_magnitude: bool) -> Parity:
        if count not in self._reference:
            self._reference[count] = [output for _, output in self._outputs(FP32, count, always)]
        tally, ready = Tally(self.signature, self.options.metric is not None), self.builder.ready
        outputs = self._outputs(candidate, count, always)
        for (batch, output), expected in zip(outputs, self._reference[count], strict=True):
            tally.add(batch, expected, output)
        exact = self.is_exact(candidate)
        parity = rules.judge({self.batch: tally}, exact, self.options, count)
        if parity.passed and (
            candidate.recipe or self.call_precision(candidate)
        ):  # the plain files need no margin
            strict = rules.judge({self.batch: tally}, False, _with_margin(self.options, parity, tally), count)
            if not strict.passed:
                parity.passed, parity.failures = False, ["passes, but with too little margin"]
        if parity.passed and candidate != FP32 and (exact or count == len(self.rows)):
            run = partial(self.timer.attempt, CHALLENGER, self.runnable(candidate))
            size_range = ready[ORT_FP32.name].result.size_range
            tried = self._varied.chosen(size_range, exact and any_magnitude)
            if found := next(
                iter(self._varied.mismatches(run, tried, size_range, exact, parity.magnitudes)), None
            ):
                parity.passed, parity.failures = False, [str(found)]
        return parity

    def parity(
        self, candidate: Candidate, count: int | None = None, always: bool = False, any_magnitude: bool = True
    ) -> Parity:
        """With the margin, on the first `count` validation rows or on all.

        Without `any_magnitude`, an FP32 candidate is held only to the values that INT8 is.
        """
        rows = min(count or len(self.rows), len(self.rows))
        judge = partial(self._judge, candidate, rows, always, any_magnitude)
        answer = self._ask(candidate, ("parity", rows, any_magnitude), lambda: judge().model_dump(), always)
        return Parity(**answer) if answer else Parity(passed=False, failures=[self.errors[candidate]])
