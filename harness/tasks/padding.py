"""Inputs that describe one another: tokens, their mask, their positions and their lengths."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from harness.core import MASK_VALUE, Array, Arrays

Side = Literal["none", "right", "left"]
TOKEN_MASK = "attention_mask"
LENGTH_NAME = re.compile(r"len|count|size|num_|^n_", re.IGNORECASE)
MASK_NAME = re.compile(r"mask|pad|valid", re.IGNORECASE)
OTHER_FLAGS = re.compile(r"type|segment", re.IGNORECASE)


def _length(feed: Arrays) -> int | None:
    return next((array.shape[1] for array in feed.values() if array.ndim > 1 and array.shape[1] > 1), None)


def _could_be_lengths(array: Array, longest: int | None) -> bool:
    one_each = array.dtype.kind in "iu" and array.size == len(array)
    return one_each and longest is not None and bool(((array >= 0) & (array <= longest)).all())


def _is_positions(name: str, array: Array) -> bool:
    return array.ndim == 2 and "pos" in name.lower() and bool((np.diff(array) == 1).all())


def _mask_values(name: str, feed: Arrays) -> tuple[float, float] | None:
    """The values that a mask has at real and at padded positions."""
    array = feed[name]
    if array.ndim < 2 or array.size != len(array) * (_length(feed) or 0) or OTHER_FLAGS.search(name):
        return None
    rows = array.reshape(len(array), -1)
    if rows.dtype.kind == "f" and MASK_NAME.search(name) and ((rows == 0) | (rows <= -MASK_VALUE)).all():
        return 0, rows.min() or -MASK_VALUE  # it is added to the scores
    one_change_at_most = (rows[:, 1:] != rows[:, :-1]).sum(1).max() <= 1
    looks_like_a_mask = MASK_NAME.search(name) or (len(feed) > 1 and one_change_at_most)
    if not np.isin(rows, (0, 1)).all() or not looks_like_a_mask:
        return None
    # Every sample has a real token at the end that is not padded.
    steady_ends = {end[0] for end in (rows[:, 0], rows[:, -1]) if (end == end[0]).all()}
    usual = name == TOKEN_MASK or rows.mean() >= 0.5
    real = int(steady_ends.pop() if len(steady_ends) == 1 else usual)
    return real, 1 - real


def real_tokens(feed: Arrays) -> Array | None:
    """Outputs at the other positions mean nothing. Only the mask of this name is trusted to say so."""
    if (mask := feed.get(TOKEN_MASK)) is None or mask.ndim != 2:
        return None
    values = _mask_values(TOKEN_MASK, {TOKEN_MASK: mask})
    if values is None or values == (0, 1):  # the usual meaning is the opposite, so none is left out
        return np.ones(mask.shape, bool)
    return mask == values[0]


def resized(feed: Arrays, shapes: Mapping[str, Sequence[int]]) -> Arrays:
    """Each sample cropped to the shape, or extended with its last values. Lengths and positions follow."""
    fitted = {}
    for name, array in feed.items():
        cropped = array[(slice(None), *(slice(size) for size in shapes[name]))]
        growth = [(0, want - have) for want, have in zip(shapes[name], cropped.shape[1:], strict=True)]
        fitted[name] = np.pad(cropped, [(0, 0), *growth], mode="edge")
        if _is_positions(name, array):
            fitted[name] = array[:, :1] + np.arange(shapes[name][0], dtype=array.dtype)
    timeline = next((name for name, array in feed.items() if array.shape[1:2] == (_length(feed),)), None)
    for name, array in feed.items():
        if timeline and _could_be_lengths(array, before := feed[timeline].shape[1]):
            after = fitted[timeline].shape[1]
            is_full = (array == before) & bool(LENGTH_NAME.search(name))
            fitted[name] = np.where(is_full, after, np.minimum(array, after)).astype(array.dtype)
    return fitted


class Padding:
    """How the inputs of some samples mark padding, found from their names and values."""

    def __init__(self, feed: Arrays) -> None:
        length = _length(feed)
        self.masks = {name: values for name in feed if (values := _mask_values(name, feed))}
        self.lengths = [
            name for name in feed if LENGTH_NAME.search(name) and _could_be_lengths(feed[name], length)
        ]
        along = [name for name, array in feed.items() if array.shape[1:2] == (length,)]
        self.sequences = [
            name for name in along if name not in self.masks and not _is_positions(name, feed[name])
        ]
        self.real = np.ones((len(next(iter(feed.values()))), length or 1), bool)
        for name, (real, _) in self.masks.items():
            self.real = feed[name].reshape(self.real.shape) == real
        for name in self.lengths:
            self.real = np.arange(self.real.shape[1]) < feed[name].reshape(-1, 1)
        # A model with no mask may find the padding by its id, which is 0 unless the samples show another.
        ids = [name for name in self.sequences if feed[name].ndim == 2 and feed[name].dtype.kind == "i"]
        at_padding = {name: np.unique(feed[name][~self.real]) for name in ids}
        self.pad_ids = {name: seen[0] if len(seen) == 1 else 0 for name, seen in at_padding.items()}

    @property
    def sides(self) -> list[Side]:
        if self.lengths:
            return ["none", "right"]
        return ["none", "right", "left"] if self.masks or self.pad_ids else []

    def unpadded(self, feed: Arrays) -> Arrays:
        """Each sample's real part, repeated to fill its row."""
        rows = [np.flatnonzero(row) if row.any() else np.arange(len(row)) for row in self.real]
        places = np.stack([np.resize(row, self.real.shape[1]) for row in rows])
        filled = {name: feed[name][np.arange(len(places))[:, None], places] for name in self.sequences}
        return self.padded(feed | filled, "none")

    def padded(self, feed: Arrays, side: Side) -> Arrays:
        """From unpadded samples. They get shorter row by row, as packing needs them."""
        marked = [*self.masks, *self.sequences]
        if not marked or not self.sides:
            return feed
        count, length = feed[marked[0]].shape[:2]
        longest, shortest = (length, length) if side == "none" else (0.9 * length, 0.4 * length)
        lengths = np.maximum(np.linspace(longest, shortest, count).astype(int), 1)
        real = np.arange(length) < lengths[:, None]
        real = real[:, ::-1] if side == "left" else real
        changed = {name: np.where(real, *values) for name, values in self.masks.items()}
        changed |= {name: np.where(real, feed[name], pad_id) for name, pad_id in self.pad_ids.items()}
        changed |= dict.fromkeys(self.lengths, lengths)
        return feed | {
            name: a.reshape(feed[name].shape).astype(feed[name].dtype) for name, a in changed.items()
        }
