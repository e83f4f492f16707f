"""Measures candidates: their speed in pairs, and their parity on validation rows."""

from collections.abc import Callable, Iterator
from typing import Any

from harness.arrays import Arrays
from harness.data.samples import Batch
from harness.data.variations import Variations
from harness.errors import InputError, VariantError, describe
from harness.job.job import Job
from harness.measure.lanes import Cell
from harness.parity import rules
from harness.parity.check import proving_batches
from harness.parity.tally import Tally
from harness.parity.varied import VariedCheck
from harness.records.variants import Parity
from harness.rewrites.catalog import ON_FLOAT_GRAPHS
from harness.runtimes.base import Precision
from harness.runtimes.registry import ORT_FP32
from harness.storage import refuse_full_disk
from harness.tuning.arena import CHALLENGER, CHAMPION, Arena, Contest
from harness.tuning.journal import Journal, OutOfTime
from harness.tuning.workshop import Candidate, Workshop

FP32 = Candidate(ready=ORT_FP32)
# The margin, so that what passes here passes on the test split too. A count of right answers is the noisiest.
MARGIN_DB, COUNTED_DROP_SHARE, SMOOTH_DROP_SHARE = 1.0, 0.5, 0.8
NO_MARGIN_NEEDED_DB = 30


class Referee:
    def __init__(self, job: Job, workshop: Workshop, arena: Arena, journal: Journal, samples: int) -> None:
        self.job, self.workshop, self.arena, self.journal = job, workshop, arena, journal
        self.rows = job.splits.validation.first(samples)
        self.batch = proving_batches(job.signature, self.rows, job.facts.weight_bytes)[0]
        self.errors: dict[Candidate, str] = {}
        self._feeds: dict[int, Arrays] = {}
        self._reference: dict[tuple[int, int], list[Arrays]] = {}
        variations = Variations(self.rows, job.signature, job.facts.weight_bytes)
        self._varied = VariedCheck(variations, arena.attempt(CHAMPION, workshop.file(FP32)), job.options)

    def _ask(
        self, candidate: Candidate, question: tuple[Any, ...], work: Callable[[], Any], always: bool
    ) -> Any:
        """None for a candidate that cannot be built or run."""

        def attempt() -> Any:
            try:
                return {"answer": work()}
            except (OutOfTime, OSError, InputError):
                raise
            except Exception as error:  # on an unforeseen graph, a rewrite may fail as well as a runtime
                refuse_full_disk(self.job.scratch)
                return {"error": str(error) if isinstance(error, VariantError) else describe(error)}

        outcome = self.journal.recall((candidate, *question), attempt, always)
        if "error" in outcome:
            self.errors[candidate] = outcome["error"]
        return outcome.get("answer")

    def matches(self, rewrites: tuple[int, ...]) -> bool:
        """Whether the last one finds its pattern, and suits the runtime."""
        if not (self.workshop.for_onnxruntime or ON_FLOAT_GRAPHS[rewrites[-1]].standard):
            return False
        candidate = Candidate(graph_rewrites=rewrites)
        return bool(
            self._ask(candidate, ("matches",), lambda: self.workshop.float_graph(rewrites) is not None, False)
        )

    def feed(self, batch: int) -> Arrays:
        if batch not in self._feeds:
            self._feeds[batch] = self.job.feed(batch)
        return self._feeds[batch]

    def speedup(self, candidate: Candidate, cell: Cell, always: bool = False) -> float | None:
        """Over FP32, measured directly. It is shown, and decides nothing."""

        def work() -> float | None:
            files = self.workshop.file(FP32), self.workshop.file(candidate)
            return self.arena.speedup(*files, cell, self.feed(cell.batch))

        return self._ask(candidate, ("speedup", cell), work, always)

    def contest(
        self, champion: Candidate, challenger: Candidate, cell: Cell, always: bool = False
    ) -> Contest:
        def work() -> Contest:
            baseline, held, new = map(self.workshop.file, (FP32, champion, challenger))
            return self.arena.contest(baseline, held, new, cell, self.feed(cell.batch))

        return Contest(*self._ask(challenger, ("contest", champion, cell), work, always) or ())

    def _batches(self, count: int) -> Iterator[Batch]:
        fixed = self.job.signature.fixed_batch
        return self.rows.first(count).batches(fixed or self.batch, full=bool(fixed))

    def _outputs(self, candidate: Candidate, count: int, always: bool) -> Iterator[tuple[Batch, Arrays]]:
        path = self.workshop.file(candidate)
        for batch in self._batches(count):
            if not always:
                self.journal.pause()
            (output,) = self.arena.outputs(path, [batch.feed])
            yield batch, output

    def parity(self, candidate: Candidate, count: int | None = None, always: bool = False) -> Parity:
        """With the margin, on the first `count` validation rows or on all. The plain files need none."""
        count, options = min(count or len(self.rows), len(self.rows)), self.job.options

        def work() -> dict[str, Any]:
            if (count, self.batch) not in self._reference:
                self._reference[count, self.batch] = [
                    output for _, output in self._outputs(FP32, count, always)
                ]
            tally = Tally(self.job.signature, options.metric is not None)
            outputs = self._outputs(candidate, count, always)
            for (batch, output), expected in zip(outputs, self._reference[count, self.batch], strict=True):
                tally.add_batch(batch, expected, output)
            exact = self.workshop.is_fp32(candidate)
            precision: Precision = "fp32" if exact else "lower"
            parity = rules.judge({self.batch: tally}, precision, options, count)
            if parity.passed and not exact and not candidate.ready:
                counted = parity.top1_agreement is not None or options.metric
                share = COUNTED_DROP_SHARE if counted else SMOOTH_DROP_SHARE
                share = 1 if counted and (parity.sqnr_db or 0) >= NO_MARGIN_NEEDED_DB else share
                strict = options.changed(
                    min_sqnr=options.min_sqnr + MARGIN_DB, max_drop=options.max_drop * share
                )
                if not rules.judge({self.batch: tally}, "lower", strict, count).passed:
                    parity.passed, parity.failures = False, ["passes, but with too little margin"]
            if parity.passed and candidate != FP32 and (exact or count == len(self.rows)):
                run, size_range = (
                    self.arena.attempt(CHALLENGER, self.workshop.file(candidate)),
                    self.workshop.job.size_range,
                )
                if found := self._varied.first_mismatch(run, size_range, precision, parity.magnitudes):
                    parity.passed, parity.failures = False, [str(found)]
            return parity.model_dump()

        answer = self._ask(candidate, ("parity", count), work, always)
        return Parity(**answer) if answer else Parity(passed=False, failures=[self.errors[candidate]])
