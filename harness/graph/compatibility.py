"""The oldest onnxruntime that loads a file."""

from pathlib import Path

import onnxruntime

from harness.sources import onnx_file

OLDEST = (1, 18)  # the first to read IR version 10. tests/test_old_onnxruntime.py runs the files on it
BY_OPSET = {20: (1, 18), 21: (1, 20), 22: (1, 21), 23: (1, 23), 24: (1, 24)}
# These took the inputs that tuning gives them, a bias or a mask of any shape, only from then on.
BY_OPERATOR = {"MultiHeadAttention": (1, 20), "MatMulNBits": (1, 19)}


def oldest_onnxruntime(path: Path) -> str:
    """For an opset that is newer than the table, the version at hand."""
    model = onnx_file.read_graph(path)
    operators = {node.op_type for graph in onnx_file.graphs(model.graph) for node in graph.node}
    opset = max(onnx_file.opset(model), min(BY_OPSET))
    if opset not in BY_OPSET:
        return ".".join(onnxruntime.__version__.split(".")[:2])
    needed = [BY_OPSET[opset], *(BY_OPERATOR.get(operator, OLDEST) for operator in operators)]
    return ".".join(map(str, max(needed)))
