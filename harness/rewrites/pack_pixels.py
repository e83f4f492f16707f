"""Packs neighbouring pixels of a row into channels, so that a narrow convolution becomes a wide one.

onnxruntime's fast integer kernel wants a multiple of 4 input channels, fills 64 output channels at a
time, and pays for a pointer at every tap of every position. Stored channels last, `read` pixels in a
row already are one pixel with `read` times the channels. The new filter, banded with zeros, makes
`write` pixels at each position. A max pool after it gets wide channels too, by the order of the outputs.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from harness.arrays import Array
from harness.graph.edit import Editor, fixed, given, made_by, replace, sample_sizes, setting, sole_user
from harness.rewrites.base import Rewrite

GROUPS = (1, 2, 3, 4, 6, 8, 12, 16)
MOST_WAYS = 12
LARGEST_FILTER = 2**20
WIDE_ENOUGH = 64
# A rough cost in MACs, used only to decide which ways are worth timing.
TAP_COST, OUTPUT_COST, IMAGE_COST, COPY_COST, OFF_KERNEL = 150, 30, 20_000, 15, 4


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
    def of(cls, node: ir.Node, size: tuple[int, ...]) -> "Window | None":
        shapes, rank = [sample_sizes(node.inputs[0]), sample_sizes(node.outputs[0])], len(size)
        if rank > 2 or not all(shapes) or setting(node, "auto_pad", "NOTSET") != "NOTSET":
            return None
        one, pads = [1] * (2 - rank), list(setting(node, "pads", [0] * 2 * rank))
        strides, dilations = ([*one, *setting(node, name, [1] * rank)] for name in ("strides", "dilations"))
        before, after = ((shape[0], *one, *shape[1:]) for shape in shapes)
        return cls(
            [*one, *size], strides, dilations, pads if rank == 2 else [0, pads[0], 0, pads[1]], before, after
        )


@dataclass(frozen=True)
class Plan:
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
        if way.aligned != (way.aligned and way.read > 1 and bool(self.conv.pads[1] or width % way.read)):
            return False
        return (
            (way.aligned or width % way.read == 0)
            and (self.whole_rows or not way.stacked)
            and way.read * channels % 4 == 0
            and way.write * filters % 4 == 0
            and way.write * filters >= 16
            and way.write * filters * way.read * channels * self.conv.size[0] * len(self.taps())
            <= LARGEST_FILTER
        )

    def cost(self) -> float:
        depth, filters = self.way.read * self.conv.given[0], self.way.write * self.conv.made[0]
        taps = self.conv.size[0] * len(self.taps())
        products = taps * depth * (-(-filters // 16) * 16 + 16 * -(-filters // WIDE_ENOUGH))
        each = taps * TAP_COST + products + filters * OUTPUT_COST
        copy = COPY_COST * np.prod(self.conv.given) * self.way.aligned
        return float(self.conv.made[1] * self.positions * each + copy + IMAGE_COST * (not self.way.stacked))


def _convolution(node: ir.Node) -> Window | None:
    plain = node.op_type == "QLinearConv" and setting(node, "group", 1) == 1 and len(node.inputs) == 9
    return Window.of(node, fixed(node, 3).shape[2:]) if plain else None


def all_ways(node: ir.Node) -> list[Way]:
    if (conv := _convolution(node)) is None:
        return []
    groups = itertools.product(
        {*GROUPS, conv.given[2]}, {*GROUPS, conv.made[2]}, (False, True), (False, True)
    )
    plans = [Plan(conv, Way(*each)) for each in sorted(groups) if each[:2] != (1, 1)]
    return [plan.way for plan in sorted(filter(Plan.fits, plans), key=Plan.cost)]


def _ways(node: ir.Node) -> list[Way]:
    if (conv := _convolution(node)) is None:
        return []
    as_it_is = Plan(conv, Way(1, 1))
    limit = as_it_is.cost() * (1 if as_it_is.fits() else OFF_KERNEL)
    limit *= 1.8 if min(conv.given[0], conv.made[0]) < WIDE_ENOUGH else 0.95
    return [way for way in all_ways(node) if Plan(conv, way).cost() < limit][:MOST_WAYS]


def _pool_after(node: ir.Node, plan: Plan) -> tuple[ir.Node, Window] | None:
    """A max pool whose windows tile the pixels of one position."""
    pool = sole_user(node.outputs[0], "MaxPool")
    window = (
        Window.of(pool, tuple(setting(pool, "kernel_shape"))) if pool and len(pool.outputs) == 1 else None
    )
    if (
        not pool
        or not window
        or any(window.pads)
        or window.dilations != [1, 1]
        or window.size[1] != window.strides[1]
    ):
        return None
    overhangs = (window.made[1] - 1) * window.strides[0] + window.size[0] > window.given[1]
    return None if overhangs or plan.way.write % window.size[1] else (pool, window)


def _filter(weight: Array, plan: Plan, pixel_order: Array, planar: bool) -> Array:
    way, taps = plan.way, plan.taps()
    weight = weight.reshape(*weight.shape[:2], *plan.conv.size)
    banded = np.zeros((way.write, *weight.shape[:3], len(taps) * way.read), weight.dtype)
    for (pixel, tap), offset in np.ndenumerate(plan.offsets()):
        if 0 <= (column := offset - taps.start * way.read) < banded.shape[-1]:  # the others are padding
            banded[pixel, ..., column] = weight[..., tap]
    grouped = banded[pixel_order].reshape(-1, *weight.shape[1:3], len(taps), way.read)
    return np.moveaxis(grouped, -1, 2 if planar else 1).reshape(
        len(grouped), -1, plan.conv.size[0], len(taps)
    )


def _packed_input(edit: Editor, node: ir.Node, plan: Plan, planar: bool) -> ir.Value:
    """batch × height × groups × (pixels and channels)."""
    (channels, height, width), way, value = plan.conv.given, plan.way, given(node, 0)
    value = edit.reshape(value, [None, channels, height, width]) if planar else edit.channels_last(value)
    if way.aligned:
        before, after = plan.conv.pads[1], plan.groups_read * way.read - width - plan.conv.pads[1]
        step = 1 if planar else channels
        rows = edit.reshape(value, [None, width * step])
        width += before + after
        pads = np.array([0, before * step, 0, after * step])
        value = edit.add("Pad", rows, pads, node.inputs[2], shape=[None, width * step])
    groups = width // way.read
    if planar:  # whole groups move at once, which is far quicker than single bytes
        value = edit.transpose(edit.reshape(value, [None, channels, height * groups, way.read]), [0, 2, 1, 3])
    return edit.reshape(value, [*_leading(plan, height, groups), way.read * channels])


def _leading(plan: Plan, height: int, groups: int) -> list[int | None]:
    if not plan.whole_rows:
        return [None, height, groups]
    return [1, None, height * groups] if plan.way.stacked else [None, 1, height * groups]


def _apply(node: ir.Node, way: Way) -> None:
    conv = _convolution(node)
    assert conv is not None
    plan, planar = Plan(conv, way), made_by(node.inputs[0], "QuantizeLinear", "Pad") is not None
    last, pool = _pool_after(node, plan) or (node, None)
    edit, phases = Editor(last, node.name), pool.size[1] if pool else 1
    weight = _filter(fixed(node, 3), plan, np.arange(way.write).reshape(-1, phases).T.reshape(-1), planar)
    (top, _, bottom, _), stride, dilation = conv.pads, conv.strides[0], conv.dilations[0]
    if plan.whole_rows:
        weight = weight.swapaxes(2, 3)
        window = {"pads": [0, top, 0, bottom], "strides": [1, stride], "dilations": [1, dilation]}
    else:
        right = 0 if way.aligned else max(0, plan.groups_read - conv.given[2] // way.read)
        pads = [top, -plan.taps().start, bottom, right]
        window = {"pads": pads, "strides": [stride, plan.stride], "dilations": [dilation, 1]}
    source = edit.channels_first(_packed_input(edit, node, plan, planar))
    scale, bias = (np.resize(fixed(node, index), len(weight)) for index in (4, 8))
    batch, *grid = _leading(plan, conv.made[1], plan.positions)
    operands = (source, *node.inputs[1:3], weight, scale, *node.inputs[5:8], bias)
    value = edit.channels_last(
        edit.main("QLinearConv", *operands, shape=[batch, len(weight), *grid], **window)
    )
    if pool:
        value = _pooled(Editor(last), value, plan, pool)
    filters, *pixels = sample_sizes(last.outputs[0])
    replace(last.outputs[0], edit.channels_first(edit.reshape(value, [None, *pixels, filters])))


def _pooled(edit: Editor, value: ir.Value, plan: Plan, pool: Window) -> ir.Value:
    phases = pool.size[1]
    channels = plan.way.write // phases * pool.made[0]
    value = edit.reshape(value, [*_leading(plan, pool.given[1], plan.positions * phases), channels])
    size, strides = ([1, each[0] * phases] if plan.whole_rows else each for each in (pool.size, pool.strides))
    batch, *grid = _leading(plan, pool.made[1], plan.positions)
    shape = [batch, channels, *grid]
    return edit.channels_last(
        edit.main("MaxPool", edit.channels_first(value), kernel_shape=size, strides=strides, shape=shape)
    )


def _describe(way: Way) -> str:
    how = ", on aligned rows" * way.aligned + ", with the batch as one image" * way.stacked
    return f"pack {way.read} input and {way.write} output pixels into channels{how}"


REWRITE = Rewrite("pack-pixels", _ways, _apply, _describe)
