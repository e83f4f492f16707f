"""Runs the first convolutions on one sample at a time, so that their large feature maps stay in the cache."""

import math

import onnx_ir as ir

from harness.graph.edit import Editor, constant, sample_sizes, sizes
from harness.graph.operands import operand, optional, set_operand
from harness.graph.passes.base import at_one_node

LARGE_MAP_BYTES = 2**17
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# With constants for their other inputs, and the batch as their first axis, these keep samples apart.
PER_SAMPLE = ("QLinearConv", "MaxPool", "QuantizeLinear", "Reshape", "Transpose", "Pad", *ARITHMETIC)


def _chain(first: ir.Node) -> list[ir.Node]:
    """From a graph's input to the flat or channels-last value after the last convolution or pool in line."""
    chain, source = [first], optional(first, "input")
    if not source or not source.is_graph_input() or len(source.consumers()) > 1 or not sample_sizes(source):
        return []
    while True:
        node = chain[-1]
        others_fixed = all(value is None or constant(value) is not None for value in node.inputs[1:])
        if node.op_type not in PER_SAMPLE or not others_fixed or sizes(node.outputs[0])[:1] != (None,):
            chain.pop()
            break
        if len(node.outputs[0].consumers()) != 1 or node.outputs[0].is_graph_output():
            break
        chain.append(node.outputs[0].consumers()[0])
    kernels = [place for place, node in enumerate(chain) if node.op_type in ("QLinearConv", "MaxPool")]
    if not kernels or not all(sample_sizes(node.outputs[0]) for node in chain):
        return []
    end = kernels[-1] + 1
    if end < len(chain) and chain[end].op_type == "Transpose":
        end += 1
    return chain[:end]


def _ways(node: ir.Node) -> list[bool]:
    maps = [math.prod(sample_sizes(n.outputs[0])) for n in _chain(node) if n.op_type == "QLinearConv"]
    return [True] if max(maps, default=0) >= LARGE_MAP_BYTES else []


def _apply(first: ir.Node, _: object) -> None:
    chain = _chain(first)
    source, result = operand(first), chain[-1].outputs[0]
    edit, shape, users = Editor(first), sample_sizes(source), list(result.uses())
    sample = ir.Value(name=f"{source.name}_sample", type=source.type, shape=ir.Shape([1, *shape]))
    body = ir.Graph([sample], [], nodes=[], name="one_sample")
    stacked = edit.add("Scan", edit.reshape(source, [None, 1, *shape]), body=body, num_scan_inputs=1)
    whole = edit.reshape(stacked, [None, *sample_sizes(result)])
    for user, place in users:
        user.replace_input_with(place, whole)
    set_operand(first, "input", sample)
    edit.graph.remove(chain)
    body.extend(chain)
    body.outputs.append(result)
    for node in chain:
        node.outputs[0].shape = node.outputs[0].type = None


DESCRIPTION = "run the first convolutions one sample at a time"
REWRITE = at_one_node("one-at-a-time", _ways, _apply, lambda _: DESCRIPTION)
