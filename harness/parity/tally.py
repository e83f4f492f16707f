"""Running sums of the error in each output, so that a split of any size is checked in flat memory."""

import math

import numpy as np

from harness.arrays import Array, Arrays
from harness.data.samples import Batch
from harness.errors import VariantError
from harness.options import OutputKind
from harness.parity.classes import ClassTally, channel_axis
from harness.records.model import Signature
from harness.records.variants import EXACT_DB
from harness.runtimes.base import match_names

MASK_VALUE = 1e4  # from here up, a value that comes through exactly is a mask, and not the output's scale


def decibels(signal: float, noise: float) -> float:
    if noise <= 0:
        return EXACT_DB
    return min(EXACT_DB, max(-EXACT_DB, 10 * math.log10(max(signal / noise, 1e-300))))


class OutputTally:
    def __init__(self, kind: OutputKind) -> None:
        self.kind = kind
        self.fault: str | None = None
        self.signal = self.noise = self.max_error = self.scale = 0.0
        self.classes = ClassTally()
        self.cosines: list[Array] = []
        self.channels: dict[int, Array] = {}  # by channel count: values, their sum and squares, and noise

    def add(self, reference: Array, output: Array, labels: Array | None, mask: Array | None) -> None:
        if reference.shape != output.shape:
            self.fault = f"has shape {output.shape} where the reference has {reference.shape}"
            return
        if not reference.size:
            return
        reference, output = (np.atleast_1d(each).astype(np.float64) for each in (reference, output))
        finite = np.isfinite(reference)
        if not np.isfinite(output[finite]).all():
            self.fault = "has NaN or infinite values where the reference is finite"
            return
        if (np.isinf(reference) & ~(output * np.sign(reference) >= MASK_VALUE)).any():
            self.fault = "has ordinary values where the reference is infinite"
            return
        if self.kind == "logits":
            self.classes.add(np.nan_to_num(reference), np.nan_to_num(output), labels, mask)
        counted = finite & ~((reference == output) & (np.abs(reference) >= MASK_VALUE))
        if mask is not None and reference.ndim > 1 and reference.shape[:2] == mask.shape:
            counted &= mask.reshape(mask.shape + (1,) * (reference.ndim - 2))
        reference, output = np.where(counted, reference, 0), np.where(counted, output, 0)
        error = output - reference
        self.signal += float(np.square(reference).sum())
        self.noise += float(np.square(error).sum())
        self.max_error = max(self.max_error, float(np.abs(error).max()))
        self.scale = max(self.scale, float(np.abs(reference).max()))
        if self.kind == "embeddings":
            self._add_cosines(reference.reshape(len(reference), -1), output.reshape(len(output), -1))
        elif self.kind == "values":
            axis = channel_axis(reference.shape, None if mask is None else mask.shape[1])
            others = tuple(other for other in range(reference.ndim) if other != axis)
            sums = np.stack([each.sum(others) for each in (counted, reference, reference**2, error**2)])
            sums = sums.reshape(4, -1)
            self.channels[sums.shape[1]] = self.channels.get(sums.shape[1], 0) + sums

    def _add_cosines(self, reference: Array, output: Array) -> None:
        lengths = np.linalg.norm(reference, axis=1) * np.linalg.norm(output, axis=1)
        same = (reference == output).all(1)
        self.cosines.append(np.where(same, 1, (reference * output).sum(1) / np.maximum(lengths, 1e-300)))

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)

    def worst_channel(self) -> tuple[int, float]:
        """Its index, and its signal-to-noise ratio against its own variance."""
        worst = (0, EXACT_DB)
        for count, total, squares, noise in self.channels.values():
            variance = squares - total**2 / np.maximum(count, 1)
            rounding = 1e-12 * squares  # a constant channel may differ by this
            for channel in np.flatnonzero(noise > rounding):
                level = decibels(variance[channel], noise[channel])
                worst = min(worst, (int(channel), level), key=lambda pair: pair[1])
        return worst


class Tally:
    """One variant against the reference, at one batch size."""

    def __init__(self, signature: Signature, keep_outputs: bool = False) -> None:
        self.outputs = {name: OutputTally(kind) for name, kind in signature.output_kinds.items()}
        self.ranks = {output.name: len(output.shape) for output in signature.outputs}
        self.samples = 0
        self.fault: str | None = None
        self.kept: list[tuple[Arrays, Arrays, Array | None]] | None = [] if keep_outputs else None

    def add_batch(self, batch: Batch, reference: Arrays, output: Arrays) -> None:
        self.add(batch.own_rows(batch.feed), batch.own_rows(reference), batch.own_rows(output), batch.labels)

    def add(self, feed: Arrays, reference: Arrays, output: Arrays, labels: Array | None) -> None:
        count = len(next(iter(feed.values())))
        self.samples += count
        try:
            reference, output = (
                match_names(a, list(self.outputs), "the outputs") for a in (reference, output)
            )
        except VariantError as error:
            self.fault = str(error)
            return
        mask = feed.get("attention_mask")  # padded positions mean nothing, in the reference too
        mask = mask != 0 if mask is not None and mask.ndim == 2 else None
        for name, tally in self.outputs.items():
            if count == 1 and reference[name].ndim < self.ranks[name]:  # the model's squeeze() took the batch
                reference[name] = reference[name][None]
                if output[name].shape == reference[name].shape[1:]:
                    output[name] = output[name][None]
            tally.add(reference[name], output[name], labels, mask)
        if self.kept is not None:
            self.kept.append((reference, output, labels))
