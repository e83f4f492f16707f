"""The oldest onnxruntime that loads a file, and computes what it means."""

import re
from pathlib import Path

import onnx
import onnxruntime

from harness.graph import costs
from harness.records.manifest import version_order
from harness.sources import onnx_file

# tests/test_old_onnxruntime.py runs files on each of these. 1.18 is the first to read IR version 10.
BY_OPSET = {20: "1.18", 21: "1.20", 22: "1.21", 23: "1.24", 24: "1.24", 25: "1.24", 26: "1.25"}
# onnxruntime's own operators, in the forms that the quantizers and the rewrites give them.
OF_OLDEST = re.compile(
    r"Q(Linear\w+|Gemm)|MatMulIntegerToFloat|DynamicQuantizeLSTM|\w*Gelu|\w*LayerNormalization"
)
BY_OPERATOR = {"MatMulNBits": "1.19", "MultiHeadAttention": "1.20"}


def _needed_for_pool(node: onnx.NodeProto, padded: set[str]) -> str | None:
    """Older versions load a pool whose last window hangs over the edge, but compute it otherwise."""
    settings = costs.attributes(node)
    if not settings.get("ceil_mode"):
        return None
    if node.input[0] in padded:  # they merge the Pad into it
        return "1.32"
    return "1.29" if settings.get("count_include_pad") else "1.21"


def oldest_onnxruntime(path: Path) -> str:
    """For an opset or an operator that the tables lack, the version at hand."""
    model, at_hand = onnx_file.read_graph(path), ".".join(onnxruntime.__version__.split(".")[:2])
    nodes = [node for graph in onnx_file.graphs(model.graph) for node in graph.node]
    others = {node.op_type for node in nodes if node.domain and not OF_OLDEST.fullmatch(node.op_type)}
    needs = [BY_OPSET.get(max(onnx_file.opset(model), min(BY_OPSET)), at_hand)]
    needs += [BY_OPERATOR.get(operator, at_hand) for operator in others]
    padded = {node.output[0] for node in nodes if node.op_type == "Pad"}
    needs += filter(None, (_needed_for_pool(node, padded) for node in nodes if node.op_type.endswith("Pool")))
    return max(needs, key=version_order)
