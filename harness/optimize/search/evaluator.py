"""Measures candidates: their speed in pairs, and their parity on validation rows."""

import functools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from harness.core import Arrays, UnexpectedError, VariantError
from harness.core.options import Options
from harness.core.storage import refuse_full_disk
from harness.evaluate.parity import rules
from harness.evaluate.parity.check import proving_batches
from harness.evaluate.parity.tally import Tally
from harness.evaluate.parity.varied import VariedCheck
from harness.graph.passes.base import Site
from harness.graph.passes.catalog import REWRITES
from harness.inputs.data.samples import Split
from harness.inputs.data.variations import Variations
from harness.inputs.stages import ModelData
from harness.optimize.search.builder import CandidateBuilder
from harness.optimize.search.candidate import FP32, Candidate
from harness.optimize.search.journal import Journal
from harness.optimize.search.pair_timer import CHALLENGER, CHAMPION, Contest, PairTimer
from harness.records import Cell, Parity
from harness.runtimes.onnxruntime import ORT_FP32
from harness.tasks.base import Batch

# The margin, so that what passes here passes on the test split too. A count of right answers is the noisiest.
MARGIN_DB, COUNTED_DROP_SHARE, SMOOTH_DROP_SHARE = 1.0, 0.5, 0.8
NO_MARGIN_NEEDED_DB = 30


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
        self._reference: dict[int, list[Arrays]] = {}
        variations = Variations(rows, data.signature, weight_bytes)
        self._varied = VariedCheck(variations, partial(timer.attempt, CHAMPION, builder.file(FP32)), options)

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

    def _suits(self, rewrite: str) -> bool:
        return REWRITES[rewrite].standard or self.builder.runtime.is_onnxruntime

    def matches(self, rewrites: tuple[str, ...]) -> bool:
        """Whether the last one suits the runtime, and finds its pattern."""
        work = partial(self.builder.matches, rewrites)
        candidate = Candidate(graph_rewrites=rewrites)
        return self._suits(rewrites[-1]) and bool(self._ask(candidate, ("matches",), work, False))

    def sites(self, candidate: Candidate, rewrite: str) -> list[Site]:
        try:
            return self.builder.sites(candidate, rewrite) if self._suits(rewrite) else []
        except VariantError as error:
            self._failure(error)
            return []

    def speedup(self, candidate: Candidate, cell: Cell, always: bool = False) -> float | None:
        """Over FP32, measured directly. It is shown, and decides nothing."""

        def work() -> float | None:
            files = self.builder.file(FP32), self.builder.file(candidate)
            return self.timer.speedup(*files, cell, self.feed(cell.batch))

        return self._ask(candidate, ("speedup", cell), work, always)

    def contest(
        self, champion: Candidate, challenger: Candidate, cell: Cell, always: bool = False
    ) -> Contest:
        def work() -> Contest:
            baseline, best, new = map(self.builder.file, (FP32, champion, challenger))
            return self.timer.contest(baseline, best, new, cell, self.feed(cell.batch))

        return Contest(*self._ask(challenger, ("contest", champion, cell), work, always) or ())

    def _outputs(self, candidate: Candidate, count: int, always: bool) -> Iterator[tuple[Batch, Arrays]]:
        path, fixed = self.builder.file(candidate), self.signature.fixed_batch
        for batch in self.rows.first(count).batches(self.batch, full=bool(fixed)):
            if not always:
                self.journal.pause()
            yield batch, self.timer.outputs(path, batch.feed)

    def _judge(self, candidate: Candidate, count: int, always: bool) -> Parity:
        if count not in self._reference:
            self._reference[count] = [output for _, output in self._outputs(FP32, count, always)]
        tally, ready = Tally(self.signature, self.options.metric is not None), self.builder.ready
        outputs = self._outputs(candidate, count, always)
        for (batch, output), expected in zip(outputs, self._reference[count], strict=True):
            tally.add(batch, expected, output)
        exact = ready[candidate.ready].result.is_fp32 if candidate.ready else not candidate.recipe
        parity = rules.judge({self.batch: tally}, exact, self.options, count)
        if parity.passed and candidate.recipe:  # the plain files need no margin
            strict = rules.judge({self.batch: tally}, False, _with_margin(self.options, parity, tally), count)
            if not strict.passed:
                parity.passed, parity.failures = False, ["passes, but with too little margin"]
        if parity.passed and candidate != FP32 and (exact or count == len(self.rows)):
            run = partial(self.timer.attempt, CHALLENGER, self.builder.file(candidate))
            size_range = ready[ORT_FP32.name].result.size_range
            if found := self._varied.first_mismatch(run, size_range, exact, parity.magnitudes):
                parity.passed, parity.failures = False, [str(found)]
        return parity

    def parity(self, candidate: Candidate, count: int | None = None, always: bool = False) -> Parity:
        """With the margin, on the first `count` validation rows or on all."""
        rows = min(count or len(self.rows), len(self.rows))
        judge = partial(self._judge, candidate, rows, always)
        answer = self._ask(candidate, ("parity", rows), lambda: judge().model_dump(), always)
        return Parity(**answer) if answer else Parity(passed=False, failures=[self.errors[candidate]])
