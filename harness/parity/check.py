"""Streams a split through loaded variants and the reference, and records each variant's parity."""

from collections.abc import Iterable, Iterator, Sequence
from time import perf_counter

from harness import progress
from harness.arrays import Arrays
from harness.budget import Budget
from harness.data.samples import Batch, Split
from harness.data.variations import Variations
from harness.errors import InputError
from harness.measure import machine
from harness.measure.lanes import Contender, Lane, in_groups, load_together, open_lanes
from harness.options import Options
from harness.parity import rules
from harness.parity.tally import Tally
from harness.parity.varied import Attempt, VariedCheck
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
        self.mismatched: dict[str, Arrays] = {}  # for each rejected variant, inputs on which it is wrong

    def check_all(self, contenders: Sequence[Contender], batches: Sequence[int]) -> None:
        """The whole split at the first batch size, and a part of it at the others."""
        for group in in_groups([self.reference, *contenders], self.options.max_memory):
            with open_lanes(group, self.options.timeout, timed=False) as lanes:
                load_together(lanes, 1)
                tallies = {batches[0]: self._tally(lanes, self.split.batches(batches[0], full=True))}
                if lanes[0].open:
                    rules.refuse_guessing(tallies[batches[0]][lanes[0].key])
                tallies |= {size: self._tally_part(lanes, size) for size in batches[1:]}
                if not lanes[0].open:
                    raise InputError(f"the reference, {lanes[0].key}, failed: {group[0].result.reason}")
                varied = VariedCheck(
                    Variations(self.split, self.signature, self.reference.weight_bytes),
                    _attempt(lanes[0]),
                    self.options,
                )
                for lane in lanes:
                    if lane.open and lane.contender.result.status != "unchecked":
                        self._record(lane, {size: t[lane.key] for size, t in tallies.items()}, varied)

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
                    seen = rules.judge(
                        part, self._precision(lane), self.options, len(self.split), result.parity.magnitudes
                    )
                    result.parity.samples[size] = max(result.parity.samples.get(size, 0), seen.samples[size])
                    if not seen.passed:
                        result.parity.passed = False
                        result.parity.failures = [f"at batch {size}, {failure}" for failure in seen.failures]
                        result.record_parity(result.parity)

    def _record(self, lane: Lane, tallies: dict[int, Tally], varied: VariedCheck) -> None:
        result, precision = lane.contender.result, self._precision(lane)
        parity = rules.judge(tallies, precision, self.options, len(self.split))
        feed = max(tallies.values(), key=Tally.largest_error).worst_feed
        if parity.passed and lane.contender is not self.reference:
            parity.varied_inputs = len(varied.chosen(result.size_range, precision))
            if mismatch := varied.first_mismatch(
                _attempt(lane), result.size_range, precision, parity.magnitudes
            ):
                parity.passed, parity.failures, feed = False, [str(mismatch)], mismatch.feed
        if lane.open:  # or else it crashed, and says so
            result.record_parity(parity)
            if not parity.passed and feed:
                self.mismatched[lane.key] = feed

    def _precision(self, lane: Lane) -> Precision:
        return "lower" if self.reference.result.precision == "lower" else lane.contender.result.precision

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


def _attempt(lane: Lane) -> Attempt:
    return lambda feed: lane.call("attempt", feed) or str(lane.contender.result.reason)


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
