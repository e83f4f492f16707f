"""How the inputs of each layer are correlated, for rounding with error feedback."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from harness.core import Array, Arrays
from harness.graph.edit import setting, settings
from harness.graph.intermediate import intermediate_outputs
from harness.graph.layers import WeightedLayer, find_layers

WIDEST_MOMENT = 4608
MOMENT_BYTES = 2**30
ROWS_PER_BATCH, ROWS_PER_PRODUCT = 1024, 512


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
    names = [str(each[0].source.name) for each in sharing.values()]
    read = intermediate_outputs(path, names, threads, optimized=True)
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
