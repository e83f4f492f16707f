"""Running sums of the error in each output, so that a split of any size is checked in flat memory."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from harness.core import MASK_VALUE, Array, Arrays, VariantError
from harness.core.batch_axes import as_rows, as_taken
from harness.core.options import OutputKind
from harness.evaluate.parity.changes import LargestChanges
from harness.records import EXACT_DB, Magnitude, Signature
from harness.runtimes.base import match_names
from harness.tasks.base import Batch
from harness.tasks.channels import ROUNDING, ChannelTally, decibels
from harness.tasks.logits import channel_axis
from harness.tasks.padding import real_tokens
from harness.tasks.registry import judges_for, task_of


class OutputTally:
    def __init__(self, kind: OutputKind = "values") -> None:
        self.kind = kind
        self.fault: str | None = None
        self.signal = self.noise = self.max_error = self.scale = 0.0
        self.channels: dict[int, ChannelTally] = {}  # by channel count
        self.values = 0

    def add(self, reference: Array, output: Array, mask: Array | None = None) -> None:
        if reference.shape != output.shape:
            self.fault = f"has shape {output.shape} where the reference has {reference.shape}"
            return
        if not reference.size:
            return
        if "O" in (reference.dtype.kind, output.dtype.kind):  # texts are the same or not
            self.values, self.signal = self.values + reference.size, self.signal + reference.size
            self.noise += float(np.sum(reference != output))
            self.scale, self.max_error = 1.0, float(self.noise > 0)
            return
        reference, output = (np.atleast_1d(each).astype(np.float64) for each in (reference, output))
        finite = np.isfinite(reference)
        if not np.isfinite(output[finite]).all():
            self.fault = "has NaN or infinite values where the reference is finite"
            return
        if (np.isinf(reference) & ~(output * np.sign(reference) >= MASK_VALUE)).any():
            self.fault = "has ordinary values where the reference is infinite"
            return
        counted = finite & ~((reference == output) & (np.abs(reference) >= MASK_VALUE))
        if mask is not None and reference.ndim > 1 and reference.shape[:2] == mask.shape:
            counted &= mask.reshape(mask.shape + (1,) * (reference.ndim - 2))
        reference, output = np.where(counted, reference, 0), np.where(counted, output, 0)
        error = output - reference
        self.values += int(counted.sum())
        self.signal += float(np.square(reference).sum())
        self.noise += float(np.square(error).sum())
        self.max_error = max(self.max_error, float(np.abs(error).max()))
        self.scale = max(self.scale, float(np.abs(reference).max()))
        axis = channel_axis(reference.shape, None if mask is None else mask.shape[1])
        count = reference.shape[axis] if reference.ndim > 1 else 1
        if count not in self.channels:
            self.channels[count] = ChannelTally(count)
        others = tuple(other for other in range(reference.ndim) if other != axis)
        self.channels[count].add(reference, output, counted, others)

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)

    @property
    def magnitude(self) -> Magnitude:
        return Magnitude(largest=self.scale, mean_square=self.signal / max(self.values, 1))

    def needed_tolerance(self, usual: Magnitude | None = None) -> tuple[int | None, float]:
        """The --atol at which it would pass as FP32, and the small channel that needs it, if one does."""
        scale = max(self.scale, usual.largest if usual else 0)
        worst: tuple[int | None, float] = (None, 0.0 if self.channels else self.max_error)
        for channels in self.channels.values():
            needed = channels.needed_tolerance(scale)
            channel = int(needed.argmax())
            if needed[channel] > worst[1]:
                is_small = needed[channel] * scale > 1.01 * self.max_error
                worst = (channel if is_small and scale else None, float(needed[channel]))
        return worst

    def worst_channel(self, atol: float, is_fp32: bool) -> tuple[int, float]:
        """Its index, and its signal-to-noise ratio against its own variance."""
        worst = (0, EXACT_DB)
        for channels in self.channels.values():
            variance = channels.variance
            judged = channels.beyond_rounding(self.scale, atol)
            if is_fp32:  # a constant channel has no signal, and is held to --atol alone
                judged &= variance > np.square(ROUNDING * atol) * channels.squares
            for channel in np.flatnonzero(judged):
                level = decibels(variance[channel], channels.noise[channel])
                worst = min(worst, (int(channel), level), key=lambda pair: pair[1])
        return worst


class Tally:
    """One variant against the reference, at one batch size. Without `answers`, only values are compared."""

    def __init__(self, signature: Signature, keep_outputs: bool = False, answers: bool = True) -> None:
        self.signature, self.task = signature, task_of(signature.task) if signature.task else None
        self.outputs = {name: OutputTally(kind) for name, kind in signature.output_kinds.items()}
        self.judges = judges_for(signature) if answers else []
        self.changes = LargestChanges(self.task) if answers else None
        self.ranks = {output.name: len(output.shape) for output in signature.outputs}
        self.samples = 0
        self.fault: str | None = None
        self.worst_feed: Arrays | None = None  # where a mismatch is then located
        self.kept: list[tuple[Arrays, Arrays, Any]] | None = [] if keep_outputs else None

    @property
    def is_sound(self) -> bool:
        return not self.fault and not any(output.fault for output in self.outputs.values())

    def add(self, batch: Batch, reference: Arrays, output: Arrays) -> None:
        signature, axes = self.signature, self.signature.batch_axes
        size = signature.batch_size(batch.feed)
        count = batch.count or size
        self.samples += count
        try:
            reference = match_names(reference, list(self.outputs), "the outputs")
            output = match_names(output, list(self.outputs), "the outputs")
        except VariantError as error:
            self.fault = str(error)
            return
        for name in self.outputs:
            if self._squeezed(name, reference[name], output[name]):
                output[name] = output[name].reshape(reference[name].shape)
        reference, output = (signature.output_rows(each, size, count) for each in (reference, output))
        rows = replace(
            batch, feed={name: a[:count] for name, a in as_rows(batch.feed, axes).items()}, count=count
        )
        expected, found = self.task.paired(reference, output) if self.task else (reference, output)
        mask, before = real_tokens(rows.feed), self.largest_error()
        for name, tally in self.outputs.items():
            tally.add(expected[name], found[name], mask)
        if self.largest_error() > before:
            self.worst_feed = batch.feed if signature.fixed_batch else as_taken(rows.feed, axes)
        if self.is_sound:
            moves = [judge.add(rows, reference, output) for judge in self.judges]
            if self.changes:
                self.changes.add(rows, reference, output, moves[0] if self.task else None)
        if self.kept is not None:
            self.kept.append((reference, output, batch.labels))

    def _squeezed(self, name: str, reference: Array, output: Array) -> bool:
        """Whether they differ only by free axes of size 1, which squeeze() drops and a file may keep."""
        fewer_axes = reference.ndim != output.ndim and min(reference.ndim, output.ndim) < self.ranks[name]
        return fewer_axes and reference.squeeze().shape == output.squeeze().shape

    def largest_error(self) -> float:
        return sum(math.inf if tally.fault else tally.max_error for tally in self.outputs.values())
