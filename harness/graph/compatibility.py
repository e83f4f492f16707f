"""The oldest onnxruntime that loads a file, and computes what it means."""

import re
from pathlib import Path

import onnx_ir as ir
import onnxruntime

from harness.graph.edit import made_by, setting
from harness.graph.operands import operand
from harness.graph.reading import opset, read_outline
from harness.records import version_order

# tests/test_old_onnxruntime.py runs files on each of these. 1.18 is the first to read IR version 10.
BY_OPSET = {20: "1.18", 21: "1.20", 22: "1.21", 23: "1.24", 24: "1.24", 25: "1.24", 26: "1.25"}
# onnxruntime's own operators, in the forms that the quantizers and the rewrites give them.
OF_OLDEST = re.compile(
    r"Q(Linear\w+|Gemm)|MatMulIntegerToFloat|DynamicQuantizeLSTM|\w*Gelu|\w*LayerNormalization"
)
BY_OPERATOR = {"MatMulNBits": "1.19", "MultiHeadAttention": "1.20"}


def _needed_for(node: ir.Node, at_hand: str) -> str | None:
    if node.domain and not OF_OLDEST.fullmatch(node.op_type):
        return BY_OPERATOR.get(node.op_type, at_hand)
    if not node.op_type.endswith("Pool") or not setting(node, "ceil_mode"):
        return None
    # Older versions load a pool whose last window hangs over the edge, but compute it otherwise.
    if made_by(operand(node), "Pad"):  # they merge the two
        return "1.32"
    return "1.29" if setting(node, "count_include_pad") else "1.21"


def oldest_onnxruntime(path: Path) -> str:
    """For an opset or an operator that the tables lack, the version at hand."""
    model, at_hand = read_outline(path), ".".join(onnxruntime.__version__.split(".")[:2])
    needed = [BY_OPSET.get(max(opset(model), min(BY_OPSET)), at_hand)]
    needed += filter(None, (_needed_for(node, at_hand) for node in model.graph.all_nodes()))
    return max(needed, key=version_order)
