"""The first value in which one ONNX file differs from another of the same names. Runs in a worker."""

from pathlib import Path

import numpy as np

from harness.core import Array, Arrays
from harness.evaluate.parity.tally import OutputTally
from harness.graph.edit import constant
from harness.graph.intermediate import every_output
from harness.graph.names import layer_of
from harness.graph.reading import read_outline

INTEGERS = "_quantized"  # onnxruntime's name for a value in operator form


def differs(expected: Array, found: Array, atol: float, min_sqnr: float | None = None) -> bool:
    tally = OutputTally()
    tally.add(expected.reshape(1, -1), found.reshape(1, -1))
    if min_sqnr is not None:
        return bool(tally.fault) or tally.sqnr_db < min_sqnr
    return bool(tally.fault) or tally.max_error > atol * tally.scale


def every_value(path: Path, feed: Arrays) -> Arrays:
    graph = read_outline(path).graph
    values = every_output(path, graph, feed)
    for name in [name.removesuffix(INTEGERS) for name in values if name.endswith(INTEGERS)]:
        scale, zero = (constant(graph.initializers.get(f"{name}_{part}")) for part in ("scale", "zero_point"))
        if scale is not None and zero is not None:
            values.setdefault(name, (values[name + INTEGERS].astype(np.float32) - zero) * scale)
    return values


def locate(reference: Path, path: Path, feed: Arrays, atol: float, min_sqnr: float | None) -> str | None:
    expected, found = every_value(reference, feed), every_value(path, feed)
    for node in read_outline(reference).graph:
        for name in (str(value.name) for value in node.outputs):
            if name in expected and name in found and differs(expected[name], found[name], atol, min_sqnr):
                how = "differs" if min_sqnr is None else f"falls under {min_sqnr:g} dB"
                return f"the first layer that {how} is {layer_of(node.name or name)} ({node.op_type})"
    return None
