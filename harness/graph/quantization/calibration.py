"""What the calibration samples show of a graph's values. Memory does not grow with their number.

All is kept for each channel, so one pass over the samples serves any scaling of the channels.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import onnx_ir as ir

from harness.core import Array, Arrays
from harness.graph.gates import ends_that_matter
from harness.graph.intermediate import intermediate_outputs
from harness.graph.layers import find_layers
from harness.graph.quantization.regions import needs_range

CLIPPED_SHARE = 5e-6  # at each end, when calibrating on percentiles
VALUES_DRAWN = 2**15  # from each tensor of each batch
TAIL = 32
HALF_A_LEVEL = 0.5 / 254

Method = Literal["min-max", "percentile"]
# Flat, so that they are stored as one .npz:
#   "ends|TENSOR": the lowest and the highest value of each channel
#   "tails|TENSOR": the few lowest and highest of each channel, among the "drawn|TENSOR" that were drawn
#   "mean|LAYER": the mean of each input channel
Statistics = dict[str, Array]


def _note_tensor(found: Statistics, name: str, values: Array, random: np.random.Generator) -> None:
    """`values` are samples × channels × places."""
    samples, channels, places = values.shape
    if f"ends|{name}" in found and found[f"ends|{name}"].shape[1] != channels:  # that axis is a length
        values, channels, places = values.reshape(samples, 1, -1), 1, channels * places
        found |= {key: found[key].reshape(-1, 1) for key in (f"ends|{name}", f"tails|{name}")}
    ends = [
        *found.get(f"ends|{name}", [np.zeros(channels, np.float32)]),
        values.min((0, 2)),
        values.max((0, 2)),
    ]
    found[f"ends|{name}"] = np.array([np.min(ends, 0), np.max(ends, 0)])
    if values.size > VALUES_DRAWN:
        shape = -(-VALUES_DRAWN // channels), channels
        drawn = values[
            random.integers(samples, size=shape), range(channels), random.integers(places, size=shape)
        ]
    else:
        drawn = values.swapaxes(1, 2).reshape(-1, channels)
    tails = np.concatenate([found.get(f"tails|{name}", drawn[:0]), drawn])
    tails.sort(0)
    found[f"tails|{name}"] = np.delete(tails, slice(TAIL, -TAIL), 0)
    found[f"drawn|{name}"] = np.asarray(found.get(f"drawn|{name}", 0) + drawn.size)


def _by_channel(values: Array, is_last: bool) -> Array:
    if is_last or values.ndim < 2:
        return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1, 1)
    return values.reshape(*values.shape[:2], -1)


def measure(model: ir.Model, path: Path, feeds: Iterable[Arrays], threads: int) -> Statistics:
    layers = find_layers(model)
    tensors = needs_range(model, layers)
    channels_last = {layer.source.name for layer in layers if not layer.is_convolution}
    read = intermediate_outputs(path, (str(value.name) for value in tensors), threads, optimized=True)
    found: Statistics = {f"mean|{x.name}": np.zeros(x.weight.shape[1] * x.groups, np.float32) for x in layers}
    random = np.random.default_rng(0)
    for batches, feed in enumerate(feeds, 1):
        values = {name: array for name, array in read(feed).items() if array.size}
        for name, array in values.items():
            _note_tensor(found, name, _by_channel(array, name in channels_last), random)
        for layer in layers:
            if (inputs := values.get(str(layer.source.name))) is not None:
                mean = _by_channel(np.atleast_2d(inputs), not layer.is_convolution).mean((0, 2))
                found[f"mean|{layer.name}"] += (mean - found[f"mean|{layer.name}"]) / batches
    return found


def channel_ends(statistics: Statistics, value: ir.Value, kind: str = "ends") -> Array:
    """Without what is past the ends that matter."""
    found = statistics.get(f"{kind}|{value.name}", np.zeros((2, 1), np.float32))
    return found.clip(*limits) if (limits := ends_that_matter(value)) else found


def reach(statistics: Statistics, value: ir.Value) -> Array:
    """The largest magnitude of each channel."""
    return np.abs(channel_ends(statistics, value)).max(0)


def note_scaled(statistics: Statistics, value: ir.Value, factors: Array | float, made: ir.Value) -> None:
    """`made` holds the channels of `value` times positive factors, and may be the same tensor."""
    if f"drawn|{value.name}" in statistics:
        statistics[f"drawn|{made.name}"] = statistics[f"drawn|{value.name}"]
        for kind in ("ends", "tails"):
            statistics[f"{kind}|{made.name}"] = statistics[f"{kind}|{value.name}"] * factors


def _range(statistics: Statistics, value: ir.Value, method: Method) -> Array:
    ends = channel_ends(statistics, value)
    low, high = ends.min(), ends.max()
    if method == "percentile" and np.isfinite(ends).all():
        clipped = min(int(CLIPPED_SHARE * statistics.get(f"drawn|{value.name}", 0)), TAIL - 1)
        tails = np.sort(channel_ends(statistics, value, "tails"), None)
        low, high = tails[clipped], tails[-1 - clipped]
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    if ends_that_matter(value):  # the gate has to be shut at the lowest level, however the zero point rounds
        low -= (high - low) * HALF_A_LEVEL
    return np.array([low, high], np.float32)


def ranges(model: ir.Model, statistics: Statistics, method: Method) -> Arrays:
    """The lowest and the highest value that each tensor's levels have to hold."""
    tensors = needs_range(model, find_layers(model))
    return {str(value.name): _range(statistics, value, method) for value in tensors}
