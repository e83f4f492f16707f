"""What the calibration samples show of a graph's values. Memory does not grow with their number."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnxruntime.quantization.calibrate import HistogramCollector

from harness.core import Array, Arrays
from harness.graph.edit import made_by, setting, settings, sizes
from harness.graph.gates import ends_that_matter, is_gate
from harness.graph.intermediate import intermediate_outputs
from harness.graph.layers import WeightedLayer, find_layers
from harness.graph.operands import operand
from harness.graph.quantization.regions import needs_range

PERCENTILE = 99.999
VALUES_FOR_HISTOGRAM = 2**15  # from each tensor of each batch
HALF_A_LEVEL = 0.5 / 254
WIDEST_MOMENT = 4608
MOMENT_BYTES = 2**30
ROWS_PER_BATCH, ROWS_PER_PRODUCT = 1024, 512

# Flat, so that they are stored as one .npz:
#   "min-max|TENSOR" and "percentile|TENSOR": the lowest and highest value
#   "reach|LAYER" and "mean|LAYER": the largest magnitude and the mean of each input channel
#   "ends|TENSOR": the lowest and highest value of each channel, before a gate or after a clip
Statistics = dict[str, Array]


def _channels_last(layer: WeightedLayer, values: Array) -> Array:
    return np.moveaxis(values, 1, -1) if layer.is_convolution else values


def _widened(ends: Array | None, values: Array, axes: tuple[int, ...] | None = None) -> Array:
    low, high = (0, 0) if ends is None else ends
    low, high = np.minimum(low, values.min(axes, initial=0)), np.maximum(high, values.max(axes, initial=0))
    return np.array([low, high], np.float32)


def _note_channels(found: Statistics, layer: WeightedLayer, values: Arrays, batches: int) -> None:
    inputs = _channels_last(layer, values[str(layer.source.name)])
    others = tuple(range(inputs.ndim - 1))
    reach = np.maximum(inputs.max(others, initial=0), -inputs.min(others, initial=0))
    found[f"reach|{layer.name}"] = np.maximum(found.get(f"reach|{layer.name}", 0), reach)
    mean = found.get(f"mean|{layer.name}", 0)
    found[f"mean|{layer.name}"] = mean + (inputs.mean(others) - mean) / batches


def measure_ranges(model: ir.Model, path: Path, feeds: Iterable[Arrays], threads: int) -> Statistics:
    layers = find_layers(model)
    tensors = [*needs_range(model, layers), *map(operand, filter(is_gate, model.graph))]
    limits = {str(value.name): ends_that_matter(value) for value in tensors}
    maps = [value for value in tensors if len(sizes(value)) > 2 and sizes(value)[1]]
    by_channel = {value.name for value in maps if limits[str(value.name)] or made_by(value, "Clip")}
    read, random = intermediate_outputs(path, names := list(limits), threads), np.random.default_rng(0)
    histograms = HistogramCollector("percentile", False, 2048, 128, PERCENTILE, "same")
    found: Statistics = {}
    for batches, feed in enumerate(feeds, 1):
        values, picked = read(feed), {}
        for name, array in values.items():
            if limit := limits[name]:
                array.clip(*limit, out=array)
            if name in by_channel:
                found[f"ends|{name}"] = _widened(found.get(f"ends|{name}"), array, (0, *range(2, array.ndim)))
            found[f"min-max|{name}"] = ends = _widened(found.get(f"min-max|{name}"), array)
            if array.size and np.isfinite(ends).all():
                flat = array.reshape(-1)
                few = flat.size <= VALUES_FOR_HISTOGRAM
                picked[name] = [flat if few else flat[random.integers(flat.size, size=VALUES_FOR_HISTOGRAM)]]
        with contextlib.redirect_stdout(io.StringIO()):  # onnxruntime's collector prints as it goes
            histograms.collect(picked)
        for layer in layers:
            _note_channels(found, layer, values, batches)
    with contextlib.redirect_stdout(io.StringIO()):
        clipped = histograms.compute_collection_result() if histograms.histogram_dict else {}
    for name in names:
        low, high = clipped[name][:2] if name in clipped else found[f"min-max|{name}"]
        found[f"percentile|{name}"] = np.array([min(low, 0), max(high, 0)], np.float32)
        if limits[name]:  # the gate has to be shut at the lowest level, however the zero point rounds
            for ends in (found[f"min-max|{name}"], found[f"percentile|{name}"]):
                ends[0] -= np.ptp(ends) * HALF_A_LEVEL
    return found


def _patches(layer: WeightedLayer, values: Array, random: np.random.Generator) -> Array:
    """Some of the vectors that the layer multiplies by its weights."""
    if not layer.is_convolution:
        rows = values.reshape(-1, values.shape[-1])
        return rows if len(rows) <= ROWS_PER_BATCH else rows[random.integers(len(rows), size=ROWS_PER_BATCH)]
    window, rank = layer.weight.shape[2:], values.ndim - 2
    pads, strides = setting(layer.node, "pads", [0] * 2 * rank), setting(layer.node, "strides", [1] * rank)
    dilations = setting(layer.node, "dilations", [1] * rank)
    spans = [dilation * (size - 1) + 1 for dilation, size in zip(dilations, window, strict=True)]
    if setting(layer.node, "auto_pad", "").startswith("SAME"):
        pads = [span // 2 for span in spans] * 2
    padded = np.pad(values, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    views = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    steps = (slice(None, None, step) for step in (1, 1, *strides, *dilations))
    views = np.moveaxis(views[tuple(steps)], 1, 1 + rank)
    places = views.shape[: 1 + rank]
    chosen = random.permutation(int(np.prod(places)))[:ROWS_PER_BATCH]
    return views[np.unravel_index(chosen, places)].reshape(len(chosen), -1)


def measure_moments(
    model: ir.Model, path: Path, feeds: Iterable[Arrays], threads: int
) -> Iterator[tuple[list[WeightedLayer], Array]]:
    """The second moments of layers' inputs, each with the layers that share it."""
    sharing: dict[str, list[WeightedLayer]] = defaultdict(list)
    room = MOMENT_BYTES
    for layer in find_layers(model):
        key = f"{layer.source.name} {settings(layer.node)} {layer.weight.shape[1:]}"
        width = layer.weight[0].size
        if key in sharing or (layer.groups == 1 and width <= WIDEST_MOMENT and 4 * width**2 <= room):
            room -= 0 if key in sharing else 4 * width**2
            sharing[key].append(layer)
    if not sharing:
        return
    read = intermediate_outputs(path, (str(each[0].source.name) for each in sharing.values()), threads)
    random = np.random.default_rng(0)
    moments = {key: np.zeros((each[0].weight[0].size,) * 2, np.float32) for key, each in sharing.items()}
    waiting: dict[str, list[Array]] = defaultdict(list)

    def add_waiting(key: str) -> None:
        rows = np.concatenate(waiting.pop(key))
        moments[key] += rows.T @ rows

    for feed in feeds:
        values = read(feed)
        for key, (layer, *_) in sharing.items():
            waiting[key].append(_patches(layer, values[str(layer.source.name)], random))
            if sum(map(len, waiting[key])) >= ROWS_PER_PRODUCT:
                add_waiting(key)
    del read
    for key in list(waiting):
        add_waiting(key)
    for key, layers in sharing.items():
        yield layers, moments.pop(key)
