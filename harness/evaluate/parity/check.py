"""Streams a split through loaded variants and the reference, and returns each variant's parity."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from harness.core import Arrays, Budget, InputError, machine, progress
from harness.core.options import Options
from harness.evaluate.parity import rules
from harness.evaluate.parity.tally import Tally
from harness.evaluate.parity.varied import VariedCheck
from harness.evaluate.processes import Loadable, VariantProcess, in_groups, load_together, open_processes
from harness.inputs.data.samples import Split
from harness.inputs.data.variations import Variations
from harness.inputs.stages import ModelData
from harness.records import Check, Parity, Signature
from harness.runtimes import held
from harness.tasks.base import Batch

CHUNK_BYTES = 2**20
CHUNK_SAMPLES = 256
SECONDS_PER_OTHER_SIZE = 0.15
FEWEST_SAMPLES = 16  # at any batch size: the ratio of signal to noise in one sample says little
ODD_BATCH, PADDED_BATCH = 3, 4
UNCHECKED = "timed on random inputs; give --data to check it"
DRAWS_RANDOM_NUMBERS = "the model draws random numbers, so no two runs of it agree"
LARGE_BATCH_VALUES = Budget(2**24, 8, 128)  # bytes of inputs, or of outputs
LARGE_BATCH_WEIGHTS = Budget(2**30, 8, 128)  # bytes of weights times samples


def proving_batches(signature: Signature, split: Split, weight_bytes: int) -> list[int]:
    """A large size, an odd one and 1: a file that takes these takes any."""
    if signature.fixed_batch:
        return [signature.fixed_batch]
    sample_bytes = max(split.sample_bytes, signature.output_bytes)
    large = min(LARGE_BATCH_VALUES.count(sample_bytes), LARGE_BATCH_WEIGHTS.count(weight_bytes))
    # Where padding changes its answers, a model's own figure is that of samples taken alone.
    return [1, ODD_BATCH, min(large, PADDED_BATCH)] if signature.padding_matters else [large, ODD_BATCH, 1]


class Checked(NamedTuple):
    check: Check
    wrong_on: Arrays | None = None  # inputs on which a rejected variant differs


@dataclass(frozen=True)
class Checker:
    reference: Loadable
    data: ModelData
    options: Options

    def check_all(
        self, loadables: Sequence[Loadable], batches: Sequence[int] = (), unchecked: Collection[str] = ()
    ) -> dict[str, Checked]:
        """The whole test split at the first batch size, and a part at the others. `unchecked` only run."""
        split, signature = self.data.splits.test, self.data.signature
        weight_bytes = self.reference.weight_bytes
        first, *others = batches or proving_batches(signature, split, weight_bytes)
        outcomes: dict[str, Checked] = {}
        for group in in_groups([self.reference, *loadables], self.options.max_memory):
            with open_processes(group, self.options.timeout, timed=False) as processes:
                reference = processes[0]
                load_together(processes, 1)
                whole, speeds = self._tally(processes, _with_progress(split, first), CHUNK_SAMPLES)
                if not reference.error:
                    rules.refuse_guessing(whole[reference.key])
                tallies = {first: whole} | {size: self._tally_part(processes, size) for size in others}
                if reference.error:
                    raise InputError(f"the reference, {reference.key}, failed: {reference.error}")
                variations = Variations(split, signature, weight_bytes)
                varied = VariedCheck(variations, reference.attempt, self.options)
                for process in processes:
                    check, wrong_on = Check(status="ok", seconds_per_sample=speeds.get(process.key)), None
                    if process.key in unchecked or not signature.repeatable:
                        reason = UNCHECKED if signature.repeatable else DRAWS_RANDOM_NUMBERS
                        check = check.model_copy(update={"status": "unchecked", "reason": reason})
                    elif not process.error:
                        own = {size: each[process.key] for size, each in tallies.items()}
                        parity, wrong_on = self._judge(process, own, varied)
                        check = check.with_parity(parity)
                    crashed = process.error and Checked(Check(status="ok").with_error(process.error))
                    outcomes[process.key] = crashed or Checked(check, wrong_on)
        return outcomes

    def recheck(
        self, processes: list[VariantProcess], checks: dict[str, Check], batches: list[int], threads: int
    ) -> dict[str, Check]:
        """The very copies that are timed, at each timed batch size. This can only reject."""
        checks = dict(checks)
        if not processes or processes[0].loadable is not self.reference:
            return checks
        for process in processes:
            process.pin(machine.allowed_cores())
        for size in batches:
            entered = [process for process in processes if process.loadable.file.batch in (None, size)]
            tallies = self._tally_part(entered, size, in_turn=threads > 1)  # or their threads spin for a core
            for process in entered[1:]:
                check, tally = checks[process.key], tallies[process.key]
                if check.status != "ok" or not check.parity or not tally.samples:
                    continue
                parity, whole = check.parity.model_copy(deep=True), len(self.data.splits.test)
                exact = self._is_exact(process)
                seen = rules.judge({size: tally}, exact, self.options, whole, parity.magnitudes)
                parity.samples[size] = max(parity.samples.get(size, 0), tally.samples)
                parity.passed, parity.failures = seen.passed, [f"at batch {size}, {f}" for f in seen.failures]
                checks[process.key] = check.with_parity(parity)
        return checks

    def _is_exact(self, process: VariantProcess) -> bool:
        return self.reference.file.is_fp32 and process.loadable.file.is_fp32

    def _judge(
        self, process: VariantProcess, tallies: dict[int, Tally], varied: VariedCheck
    ) -> tuple[Parity, Arrays | None]:
        exact, size_range = self._is_exact(process), process.loadable.file.size_range
        parity = rules.judge(tallies, exact, self.options, len(self.data.splits.test))
        if not parity.passed:
            return parity, max(tallies.values(), key=Tally.largest_error).worst_feed
        if process.loadable is not self.reference:
            parity.varied_inputs = len(varied.chosen(size_range, exact))
            if mismatch := varied.first_mismatch(process.attempt, size_range, exact, parity.magnitudes):
                parity.passed, parity.failures = False, [str(mismatch)]
                return parity, mismatch.feed
        return parity, None

    def _tally_part(
        self, processes: list[VariantProcess], size: int, in_turn: bool = False
    ) -> dict[str, Tally]:
        def in_time() -> Iterator[Batch]:
            start = perf_counter()
            for number, batch in enumerate(self.data.splits.test.batches(size, full=True)):
                if number * size >= FEWEST_SAMPLES and perf_counter() - start > SECONDS_PER_OTHER_SIZE:
                    return
                yield batch

        return self._tally(processes, in_time(), FEWEST_SAMPLES, in_turn)[0]

    def _tally(
        self, processes: list[VariantProcess], batches: Iterable[Batch], chunk: int, in_turn: bool = False
    ) -> tuple[dict[str, Tally], dict[str, float]]:
        """Also returns each one's seconds a sample."""
        signature, speeds = self.data.signature, dict[str, float]()
        tallies = {process.key: Tally(signature, self.options.metric is not None) for process in processes}
        for group in _chunks(batches, chunk, signature.output_bytes):
            answers = _run(processes, [batch.feed for batch in group], in_turn)
            if (expected := answers.get(processes[0].key)) is None:
                break
            for key, answer in answers.items():
                speeds[key] = min(
                    answer.seconds / signature.batch_size(group[0].feed), speeds.get(key, math.inf)
                )
                for batch, reference, output in zip(group, expected.outputs, answer.outputs, strict=True):
                    tallies[key].add(batch, reference, output)
        return tallies, speeds


def _run(processes: list[VariantProcess], feeds: list[Arrays], in_turn: bool) -> dict[str, held.Ran]:
    """The first is the reference, whose time says when another has hung."""
    replies = {} if in_turn else {process: process.submit(held.run, feeds) for process in processes}
    answers, start, expected = {}, perf_counter(), None
    for process in processes:
        if answer := process.wait(replies.get(process) or process.submit(held.run, feeds), expected):
            answers[process.key] = answer
        expected = expected or perf_counter() - start
    return answers


def _with_progress(split: Split, size: int) -> Iterator[Batch]:
    for number, batch in enumerate(split.batches(size, full=True)):
        progress.tick(f"Checking parity: {number * size} of {len(split)} samples")
        yield batch


def _chunks(batches: Iterable[Batch], samples: int, output_bytes: int) -> Iterator[list[Batch]]:
    """Several batches to a message, where they and their outputs are small."""
    chunk: list[Batch] = []
    size = count = 0
    for batch in batches:
        chunk.append(batch)
        size += sum(array.nbytes for array in batch.feed.values()) + batch.count * output_bytes
        count += batch.count
        if size >= CHUNK_BYTES or count >= samples:
            yield chunk
            chunk, size, count = [], 0, 0
    if chunk:
        yield chunk
