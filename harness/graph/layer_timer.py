"""Rough times of one integer convolution on this machine. They only decide what is worth timing properly."""

import functools
import timeit
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from harness.core import Array, Arrays
from harness.graph.edit import CONTRIB, Editor, constant, made_by, sample_sizes, settings, sizes, sole_user
from harness.graph.operands import operand
from harness.graph.saving import IR_WITHOUT_NEW_TYPES, one_node_model, serialized
from harness.graph.session import open_session, session_options
from harness.graph.size_guard import editor_at_end
from harness.graph.tidy import tidy

SECONDS, FEWEST_CALLS = 0.002, 3
MOST_VALUES = 2**19  # in the output of the samples that are run; the time of the others follows from theirs


def _quickest(model: bytes, feed: Arrays, threads: int, seconds: float = SECONDS) -> float:
    timer = timeit.Timer(functools.partial(open_session(model, session_options(threads)).run, None, feed))
    return min(timer.repeat(max(FEWEST_CALLS, int(seconds / min(timer.repeat(2, 1)))), 1))


@functools.cache
def peak_macs_per_second() -> float:
    """On one thread, in a convolution that is wide, and fits in the cache."""
    side, channels, one, zero = 32, 128, np.array(1, np.float32), np.array(0, np.uint8)
    feed = {"x": np.ones((1, side, side, channels), np.uint8)}
    weight = np.ones((channels, channels, 3, 3), np.int8)
    operands: list[Array] = [one, zero, weight, one, zero.astype(np.int8), one, zero]
    weights = {f"operand {place}": array for place, array in enumerate(operands)}
    model = one_node_model("QLinearConv", feed, weights, domain=CONTRIB, attributes={"channels_last": 1})
    return weight.size * (side - 2) ** 2 / _quickest(model, feed, 1, 20 * SECONDS)


class LayerTimer:
    """The layer lies between channels-last values, as in a network, or else after the input's quantizer."""

    def __init__(self, node: ir.Node, batch: int, threads: int) -> None:
        self.node, self.threads = node, threads
        self.quantizer = made_by(operand(node), "QuantizeLinear")
        self.chain = list(filter(None, [self.quantizer, node, sole_user(node.outputs[0], "MaxPool")]))
        channels, *pixels = sample_sizes(operand(node))
        count = min(batch, max(threads, MOST_VALUES // int(np.prod(sample_sizes(node.outputs[0])))))
        self.scale = batch / count
        if self.quantizer:
            self.given = np.ones((count, channels, *pixels), np.float32)
        else:
            self.given = np.ones((count, *pixels, channels), np.uint8)

    def seconds(self, change: Callable[[ir.Node], None]) -> float:
        value = ir.val("x", ir.DataType.from_numpy(self.given.dtype), [None, *self.given.shape[1:]])
        graph = ir.Graph([value], [], nodes=[], opset_imports=dict(Editor(self.node).graph.opset_imports))
        edit, copies = editor_at_end(graph), {}
        value = value if self.quantizer else edit.channels_first(value)
        for node in self.chain:
            weights, shape = map(constant, node.inputs[1:]), [None, *sizes(node.outputs[0])[1:]]
            copies[node] = edit.node(node.op_type, value, *weights, **settings(node))
            value = copies[node].outputs[0]
            value.shape = ir.Shape(shape)
        graph.outputs.append(edit.add("Flatten", edit.channels_last(value)))
        change(copies[self.node])
        tidy(model := ir.Model(graph, ir_version=IR_WITHOUT_NEW_TYPES))
        return self.scale * _quickest(serialized(model), {"x": self.given}, self.threads)
