"""Streams a split through loaded variants and the reference, and records each variant's parity."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from time import perf_counter

from harness import progress
from harness.budget import Budget
from harness.data.samples import Batch, Split, resized
from harness.errors import InputError
from harness.measure import machine
from harness.measure.lanes import Contender, Lane, in_groups, load_together, open_lanes
from harness.options import Options
from harness.parity import rules
from harness.parity.tally import Tally
from harness.records.model import Signature
from harness.runtimes.base import Precision

CHUNK_BYTES = 2**20
CHUNK_SAMPLES = 256
SECONDS_PER_OTHER_SIZE = 0.15
FEWEST_SAMPLES = 16  # at any batch size: the ratio of signal to noise in one sample says little
ODD_BATCH = 3
LARGE_BATCH_VALUES = Budget(2**24, 8, 128)  # bytes of inputs, or of outputs
LARGE_BATCH_WEIGHTS = Budget(2**30, 8, 128)  # bytes of weights times samples


def proving_batches(signature: Signature, split: Split, weight_bytes: int) -> list[int]:
    """A large size, an odd one and 1: a file that takes these takes any."""
    if signature.fixed_batch:
        return [signature.fixed_batch]
    sample_bytes = max(split.sample_bytes, signature.output_bytes)
    large = min(LARGE_BATCH_VALUES.count(sample_bytes), LARGE_BATCH_WEIGHTS.count(weight_bytes))
    return [large, ODD_BATCH, 1]


class Checker:
    def __init__(self, reference: Contender, split: Split, signature: Signature, options: Options) -> None:
        self.reference, self.split, self.signature, self.options = reference, split, signature, options
        self._in_turn = False

    def check_all(self, contenders: Sequence[Contender], batches: Sequence[int]) -> None:
        """The whole split at the first batch size, and a part of it at the others."""
        for group in in_groups([self.reference, *contenders], self.options.max_memory):
            with open_lanes(group, self.options.timeout, timed=False) as lanes:
                load_together(lanes, 1)
                tallies = {batches[0]: self._tally(lanes, self.split.batches(batches[0], full=True))}
                if lanes[0].open:
                    rules.refuse_guessing(tallies[batches[0]][lanes[0].key])
                tallies |= {size: self._tally_part(lanes, size) for size in batches[1:]}
                other_sizes = self._tally(lanes, self._other_sizes(), record_speed=False)
                if not lanes[0].open:
                    raise InputError(f"the reference, {lanes[0].key}, failed: {group[0].result.reason}")
                for lane in lanes:
                    if lane.open and lane.contender.result.status != "unchecked":
                        self._record(lane, {size: t[lane.key] for size, t in tallies.items()}, other_sizes)

    def recheck(self, lanes: list[Lane], batches: Sequence[int], threads: int) -> None:
        """The very copies that are timed, at each timed batch size. This can only reject."""
        self._in_turn = threads > 1  # together, their threads would spin while they wait for a core
        for lane in lanes:
            lane.pin(machine.allowed_cores())
        for size in batches if lanes and lanes[0].contender is self.reference else ():
            entered = [lane for lane in lanes if lane.contender.result.batch in (None, size)]
            tallies = self._tally_part(entered, size)
            for lane in entered[1:]:
                result = lane.contender.result
                if result.status == "ok" and result.parity and tallies[lane.key].samples:
                    part = {size: tallies[lane.key]}
                    seen = rules.judge(part, self._precision(lane), self.options, len(self.split))
                    result.parity.samples[size] = max(result.parity.samples.get(size, 0), seen.samples[size])
                    if not seen.passed:
                        result.parity.passed = False
                        result.parity.failures = [f"at batch {size}, {failure}" for failure in seen.failures]
                        result.record_parity(result.parity)

    def _record(self, lane: Lane, tallies: dict[int, Tally], other_sizes: dict[str, Tally]) -> None:
        result = lane.contender.result
        parity = rules.judge(tallies, self._precision(lane), self.options, len(self.split))
        if parity.passed and other_sizes[lane.key].samples:
            # Cropped samples lie outside the data, so only FP32 is held to its values there.
            lenient = self.options.changed(metric=None, min_sqnr=min(0, self.options.min_sqnr))
            other = rules.judge({0: other_sizes[lane.key]}, self._precision(lane), lenient, sys.maxsize)
            parity.passed = other.passed
            parity.failures = [f"at another input size, {failure}" for failure in other.failures]
        result.record_parity(parity)

    def _precision(self, lane: Lane) -> Precision:
        return "lower" if self.reference.result.precision == "lower" else lane.contender.result.precision

    def _other_sizes(self) -> Iterator[Batch]:
        """The timed size and a smaller one, where the signature leaves a size free."""
        free = {tensor.name: tensor.shape[1:] for tensor in self.signature.inputs}
        if any(isinstance(size, str) for shape in free.values() for size in shape):
            feed = self.split.take(self.signature.fixed_batch or ODD_BATCH)
            for shapes in (self.signature.timed_shapes, self.signature.other_shapes):
                if shapes:
                    yield Batch(resized(feed, shapes), None, len(next(iter(feed.values()))))

    def _tally_part(self, lanes: list[Lane], size: int) -> dict[str, Tally]:
        def in_time() -> Iterator[Batch]:
            start, seen = perf_counter(), 0
            for batch in self.split.batches(size, full=True):
                if seen >= FEWEST_SAMPLES and perf_counter() - start > SECONDS_PER_OTHER_SIZE:
                    return
                seen += size
                yield batch

        return self._tally(lanes, in_time(), FEWEST_SAMPLES, record_speed=False)

    def _tally(
        self,
        lanes: list[Lane],
        batches: Iterable[Batch],
        chunk: int = CHUNK_SAMPLES,
        record_speed: bool = True,
    ) -> dict[str, Tally]:
        tallies = {lane.key: Tally(self.signature, self.options.metric is not None) for lane in lanes}
        for group in _chunks(batches, chunk, self.signature.output_bytes):
            answers = self._run(lanes, group)
            if answers[0] is None:
                break
            for lane, answer in zip(lanes, answers, strict=True):
                if answer is None:
                    continue
                for batch, reference, output in zip(group, answers[0][0], answer[0], strict=True):
                    tallies[lane.key].add_batch(batch, reference, output)
                if record_speed:
                    result = lane.contender.result
                    result.seconds_per_sample = min(answer[1], result.seconds_per_sample or answer[1])
            if record_speed:
                progress.tick(
                    f"Checking parity: {tallies[lanes[0].key].samples} of {len(self.split)} samples"
                )
        return tallies

    def _run(self, lanes: list[Lane], group: list[Batch]) -> list[tuple[list[dict], float] | None]:
        feeds = [batch.feed for batch in group]
        for lane in lanes[:1] if self._in_turn else lanes:
            lane.submit("run", feeds)
        start, answers = perf_counter(), [lanes[0].result()]
        expected = perf_counter() - start
        for lane in lanes[1:]:
            if self._in_turn:
                lane.submit("run", feeds)
            answers.append(lane.result(lane.patience(expected)))
        return answers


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
