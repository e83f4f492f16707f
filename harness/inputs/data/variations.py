"""Inputs made to differ from the samples: other sizes, other padding and other magnitudes."""

from dataclasses import dataclass

import numpy as np

from harness.core import ACTIVATIONS_PER_INPUT, Array, Arrays, Budget
from harness.core.batch_axes import as_taken
from harness.core.conditions import BATCH, Sizes, describe_sizes
from harness.inputs.data.samples import Split
from harness.records import Signature
from harness.tasks.padding import Padding, Side, resized

ROWS = Budget(2**28, 3, 31)  # by the bytes that one sample's run touches
FACTORS = (30, 0.03, -1)
JITTER = 2**-22  # a few roundings of float32


@dataclass(frozen=True)
class Variation:
    sizes: Sizes
    padding: Side = "none"
    factor: float = 1
    calibrated: bool = False  # INT8 ranges cover it. The largest size is held back, to see if they still hold

    def __str__(self) -> str:
        padding = f" with {self.padding} padding" if self.padding != "none" else ""
        factor = f" with values {self.factor:g} times the samples'" if self.factor != 1 else ""
        return f"at {describe_sizes(self.sizes) or 'its one size'}{padding}{factor}"


class Variations:
    """Made from the first samples of a split."""

    def __init__(self, split: Split, signature: Signature, weight_bytes: int) -> None:
        self.signature = signature
        sample_bytes = max(split.sample_bytes, signature.output_bytes)
        count = ROWS.count(weight_bytes + ACTIVATIONS_PER_INPUT * sample_bytes)
        rows = split.read(count)
        # What has no batch axis is a setting, and stays as it is.
        self.settings = {
            name: rows.pop(name)[0, ...] for name, axis in signature.batch_axes.items() if axis is None
        }
        self.padding = Padding(rows)
        self.rows = self.padding.unpadded(rows)
        finite = [
            name for name, array in self.rows.items() if array.dtype.kind == "f" and np.isfinite(array).all()
        ]
        self.continuous = [name for name in finite if name not in self.padding.masks]
        self.usual = signature.sizes_of(self._as_taken(resized(self.rows, signature.usual_shapes)))
        self.axes = [
            axis for axis, places in signature.free_axes.items() if axis != BATCH and places[0][0] in rows
        ]
        if BATCH in self.usual:
            self.usual[BATCH] = count

    def _as_taken(self, rows: Arrays) -> Arrays:
        feed = as_taken(rows, self.signature.batch_axes) | self.settings
        return {each.name: np.asarray(feed[each.name], order="C") for each in self.signature.inputs}

    def usual_ones(self) -> list[Variation]:
        """Those that any model is checked on."""
        found = [Variation(self.usual, side, calibrated=True) for side in self.padding.sides]
        axes = self.axes
        side: Side = "right" if self.padding.sides else "none"

        def scaled(factor: float) -> Sizes:
            """Each axis gets another size, and together they hold `factor` times the values."""
            step = factor ** (1 / len(axes))
            return self.usual | {axis: int(self.usual[axis] * step) + 1 + i for i, axis in enumerate(axes)}

        if axes:
            smallest = [self.usual | dict.fromkeys(axes, size) for size in (1, 2, 3)]
            for sizes in (*smallest, scaled(0.3), scaled(1), scaled(2)):
                found.append(Variation(sizes, calibrated=True))
            found.append(Variation(scaled(0.6), side, calibrated=True))
            found.append(Variation(scaled(4), side))
        has_negatives = any((self.rows[name] < 0).any() for name in self.continuous)
        factors = [factor for factor in FACTORS if self.continuous and (factor > 0 or has_negatives)]
        return found + [Variation(self.usual, side, factor) for factor in factors]

    def feed(self, variation: Variation) -> Arrays:
        sizes, random = variation.sizes, np.random.default_rng(0)
        inputs, count = self.signature.inputs, self.signature.fixed_batch or sizes[BATCH]
        shapes = {
            each.name: [n if isinstance(n, int) else sizes[n] for n in each.sample_shape] for each in inputs
        }
        rows = {name: array.take(range(count), 0, mode="wrap") for name, array in self.rows.items()}
        feed = resized(rows, shapes)
        for name in {*self.continuous, *self.padding.sequences} & set(feed):
            feed[name] = _refilled(feed[name], rows[name], random)
        for name in self.continuous:
            feed[name] = feed[name] * feed[name].dtype.type(variation.factor)
        return self._as_taken(self.padding.padded(feed, variation.padding))

    def jittered(self, feed: Arrays) -> Arrays:
        """What rounding alone could make of these inputs."""
        random = np.random.default_rng(0)
        factors = {name: 1 + JITTER * random.uniform(-1, 1, feed[name].shape) for name in self.continuous}
        return feed | {
            name: (feed[name] * factor).astype(feed[name].dtype) for name, factor in factors.items()
        }


def _refilled(grown: Array, original: Array, random: np.random.Generator) -> Array:
    """The new places get values from all over the sample. A repeated edge would hide a crop."""
    filled = original
    for axis in range(1, grown.ndim):
        have, want = original.shape[axis], grown.shape[axis]
        places = np.concatenate([np.arange(min(have, want)), random.integers(have, size=max(want - have, 0))])
        filled = filled.take(places, axis)
    return filled
