"""Packs neighbouring pixels of a row into channels, so that a narrow convolution becomes a wide one.

onnxruntime's fast integer kernel wants a multiple of 4 input channels, fills a block of output channels at a
time, and pays for a pointer at every tap of every position. Stored channels last, `read` pixels in a
row already are one pixel with `read` times the channels. The new filter, banded with zeros, makes
`write` pixels at each position. A max pool after it gets wide channels too, by the order of the outputs.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import Editor, made_by, replace, sample_sizes, setting, sole_user
from harness.graph.layer_timer import LayerTimer, peak_macs_per_second
from harness.graph.operands import by_name, fixed, in_order, operand, optional
from harness.graph.passes.base import at_one_node

GROUPS = (1, 2, 3, 4, 6, 8, 12, 16)
LARGEST_FILTER = 2**20


class Way(NamedTuple):
    read: int
    write: int
    aligned: bool = False  # pad the row first, so that windows start on a group
    stacked: bool = False  # with whole rows packed, the batch becomes the height of one image


@dataclass(frozen=True)
class Window:
    """A convolution or pool, with a 1-D one as a 2-D one of height 1."""

    size: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]  # top, left, bottom, right
    given: tuple[int, ...]  # channels, height, width
    made: tuple[int, ...]

    @classmethod
    def of(cls, node: ir.Node, size: tuple[int, ...]) -> Window | None:
        shapes, rank = [sample_sizes(operand(node)), sample_sizes(node.outputs[0])], len(size)
        if rank > 2 or not all(shapes) or setting(node, "auto_pad", "NOTSET") != "NOTSET":
            return None
        one, pads = [1] * (2 - rank), list(setting(node, "pads", [0] * 2 * rank))
        strides, dilations = ([*one, *setting(node, name, [1] * rank)] for name in ("strides", "dilations"))
        before, after = ((shape[0], *one, *shape[1:]) for shape in shapes)
        four_pads = pads if rank == 2 else [0, pads[0], 0, pads[1]]
        return cls([*one, *size], strides, dilations, four_pads, before, after)


@dataclass(frozen=True)
class Packing:
    conv: Window
    way: Way

    @property
    def positions(self) -> int:
        return self.conv.made[2] // self.way.write

    @property
    def whole_rows(self) -> bool:
        return self.way.read == self.conv.given[2] and self.positions == 1 and not self.way.aligned

    @property
    def stride(self) -> int:
        return 1 if self.positions == 1 else self.way.write * self.conv.strides[1] // self.way.read

    def offsets(self) -> Array:
        """The column that each written pixel reads at each tap, from the start of its position."""
        pixels, taps = np.ogrid[: self.way.write, : self.conv.size[1]]
        start = 0 if self.way.aligned else -self.conv.pads[1]
        return start + pixels * self.conv.strides[1] + taps * self.conv.dilations[1]

    def taps(self) -> range:
        """The groups that one position reads."""
        if self.positions == 1 and not self.way.aligned:
            return range(self.conv.given[2] // self.way.read)
        return range(self.offsets().min() // self.way.read, self.offsets().max() // self.way.read + 1)

    @property
    def groups_read(self) -> int:
        return (self.positions - 1) * self.stride + self.taps().stop

    def fits(self) -> bool:
        (channels, _, width), (filters, _, made_width), way = self.conv.given, self.conv.made, self.way
        if made_width % way.write or (self.positions > 1 and way.write * self.conv.strides[1] % way.read):
            return False
        if way.aligned and (way.read == 1 or not (self.conv.pads[1] or width % way.read)):
            return False
        depth, count = way.read * channels, way.write * filters
        is_possible = (way.aligned or width % way.read == 0) and (self.whole_rows or not way.stacked)
        suits_kernel = depth % 4 == 0 and count % 4 == 0 and count >= 16
        size = count * depth * self.conv.size[0] * len(self.taps())
        return is_possible and suits_kernel and size <= LARGEST_FILTER

    def macs(self) -> int:
        """Of one sample, with the zeros of the banded filter."""
        depth, filters = self.way.read * self.conv.given[0], self.way.write * self.conv.made[0]
        return self.conv.made[1] * self.positions * self.conv.size[0] * len(self.taps()) * depth * filters


def _convolution(node: ir.Node) -> Window | None:
    plain = node.op_type == "QLinearConv" and setting(node, "group", 1) == 1 and optional(node, "bias")
    return Window.of(node, fixed(node, "weight").shape[2:]) if plain else None


def _ways(node: ir.Node) -> list[Way]:
    if (conv := _convolution(node)) is None:
        return []
    either = (False, True)
    groups = itertools.product({*GROUPS, conv.given[2]}, {*GROUPS, conv.made[2]}, either, either)
    packings = [Packing(conv, Way(*each)) for each in sorted(groups) if each[:2] != (1, 1)]
    return [packing.way for packing in sorted(filter(Packing.fits, packings), key=Packing.macs)]


def _savings(node: ir.Node, ways: Sequence[Way], batch: int, threads: int) -> list[float]:
    """Timed on the layer alone. A way that would lose even at this CPU's peak is not timed."""
    conv = _convolution(node)
    assert conv is not None
    timer = LayerTimer(node, batch, threads)
    as_it_is, savings = timer.seconds(lambda _: None), [0.0]
    for way in ways:
        at_the_peak = batch * Packing(conv, way).macs() / (threads * peak_macs_per_second())
        is_hopeless = at_the_peak > as_it_is - max(savings)
        savings.append(0 if is_hopeless else as_it_is - timer.seconds(partial(_apply, way=way)))
    return savings[1:]


def _pool_after(node: ir.Node, packing: Packing) -> tuple[ir.Node, Window] | None:
    """A max pool whose windows tile the pixels of one position."""
    pool = sole_user(node.outputs[0], "MaxPool")
    if not pool or len(pool.outputs) > 1:
        return None
    window = Window.of(pool, tuple(setting(pool, "kernel_shape")))
    if not window or any(window.pads) or window.dilations != [1, 1] or window.size[1] != window.strides[1]:
        return None
    overhangs = (window.made[1] - 1) * window.strides[0] + window.size[0] > window.given[1]
    return None if overhangs or packing.way.write % window.size[1] else (pool, window)


def _filter(weight: Array, packing: Packing, pixel_order: Array, planar: bool) -> Array:
    way, taps = packing.way, packing.taps()
    weight = weight.reshape(*weight.shape[:2], *packing.conv.size)
    banded = np.zeros((way.write, *weight.shape[:3], len(taps) * way.read), weight.dtype)
    for (pixel, tap), offset in np.ndenumerate(packing.offsets()):
        if 0 <= (column := offset - taps.start * way.read) < banded.shape[-1]:  # the others are padding
            banded[pixel, ..., column] = weight[..., tap]
    grouped = banded[pixel_order].reshape(-1, *weight.shape[1:3], len(taps), way.read)
    as_channels = np.moveaxis(grouped, -1, 2 if planar else 1)
    return as_channels.reshape(len(grouped), -1, packing.conv.size[0], len(taps))


def _packed_input(edit: Editor, node: ir.Node, packing: Packing, planar: bool) -> ir.Value:
    """batch × height × groups × (pixels and channels)."""
    (channels, height, width), way, value = packing.conv.given, packing.way, operand(node)
    value = edit.reshape(value, [None, channels, height, width]) if planar else edit.channels_last(value)
    if way.aligned:
        before, after = packing.conv.pads[1], packing.groups_read * way.read - width - packing.conv.pads[1]
        step = 1 if planar else channels
        rows = edit.reshape(value, [None, width * step])
        width += before + after
        pads = np.array([0, before * step, 0, after * step])
        value = edit.add("Pad", rows, pads, operand(node, "input_zero"), shape=[None, width * step])
    groups = width // way.read
    if planar:  # whole groups move at once, which is far quicker than single bytes
        value = edit.transpose(edit.reshape(value, [None, channels, height * groups, way.read]), [0, 2, 1, 3])
    return edit.reshape(value, [*_leading(packing, height, groups), way.read * channels])


def _leading(packing: Packing, height: int, groups: int) -> list[int | None]:
    if not packing.whole_rows:
        return [None, height, groups]
    return [1, None, height * groups] if packing.way.stacked else [None, 1, height * groups]


def _apply(node: ir.Node, way: Way) -> None:
    conv = _convolution(node)
    assert conv is not None
    packing, planar = Packing(conv, way), made_by(operand(node), "QuantizeLinear", "Pad") is not None
    last, pool = _pool_after(node, packing) or (node, None)
    edit, phases = Editor(last, node.name), pool.size[1] if pool else 1
    pixel_order = np.arange(way.write).reshape(-1, phases).T.reshape(-1)
    weight = _filter(fixed(node, "weight"), packing, pixel_order, planar)
    (top, _, bottom, _), stride, dilation = conv.pads, conv.strides[0], conv.dilations[0]
    if packing.whole_rows:
        weight = weight.swapaxes(2, 3)
        window = {"pads": [0, top, 0, bottom], "strides": [1, stride], "dilations": [1, dilation]}
    else:
        right = 0 if way.aligned else max(0, packing.groups_read - conv.given[2] // way.read)
        pads = [top, -packing.taps().start, bottom, right]
        window = {"pads": pads, "strides": [stride, packing.stride], "dilations": [dilation, 1]}
    source = edit.channels_first(_packed_input(edit, node, packing, planar))
    repeated = {name: np.resize(fixed(node, name), len(weight)) for name in ("weight_scale", "bias")}
    batch, *grid = _leading(packing, conv.made[1], packing.positions)
    inputs = in_order("QLinearConv", by_name(node) | repeated | {"input": source, "weight": weight})
    value = edit.channels_last(edit.main("QLinearConv", *inputs, shape=[batch, len(weight), *grid], **window))
    if pool:
        value = _pooled(Editor(last), value, packing, pool)
    filters, *pixels = sample_sizes(last.outputs[0])
    replace(last.outputs[0], edit.channels_first(edit.reshape(value, [None, *pixels, filters])))


def _pooled(edit: Editor, value: ir.Value, packing: Packing, pool: Window) -> ir.Value:
    phases = pool.size[1]
    channels = packing.way.write // phases * pool.made[0]
    value = edit.reshape(value, [*_leading(packing, pool.given[1], packing.positions * phases), channels])
    size, strides = ([1, n[0] * phases] if packing.whole_rows else n for n in (pool.size, pool.strides))
    batch, *grid = _leading(packing, pool.made[1], packing.positions)
    shape = [batch, channels, *grid]
    pooled = edit.main("MaxPool", edit.channels_first(value), kernel_shape=size, strides=strides, shape=shape)
    return edit.channels_last(pooled)


def _describe(way: Way) -> str:
    how = ", on aligned rows" if way.aligned else ""
    how += ", with the batch as one image" if way.stacked else ""
    return f"pack {way.read} input and {way.write} output pixels into channels{how}"


REWRITE = at_one_node("pack-pixels", _ways, _apply, _describe, local=True, savings=_savings)
