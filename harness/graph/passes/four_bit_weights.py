"""Stores a large linear layer in 4 bits, for when reading its weights takes longer than using them."""

import numpy as np
import onnx_ir as ir

from harness.core import Array
from harness.graph.edit import CONTRIB, Editor, replace
from harness.graph.operands import INPUT_GRID, OUTPUT_GRID, fixed, operands, optional
from harness.graph.passes.base import at_one_node

PAST_THE_CACHE_BYTES = 2**21
LARGEST_BATCH = 16  # past it, each weight is used so often that the arithmetic takes longer
BLOCKS = (128, 32)
INT8_ARITHMETIC = 4  # MatMulNBits' accuracy level


def _ways(node: ir.Node) -> list[int]:
    if node.op_type not in ("QGemm", "MatMulIntegerToFloat"):
        return []
    weight = fixed(node, "weight")
    return [block for block in BLOCKS if weight.nbytes >= PAST_THE_CACHE_BYTES and len(weight) % block == 0]


def _pack(weight: Array, block: int) -> tuple[Array, Array]:
    """Levels from -8 to 7, stored from 0 and two to a byte.

    onnxruntime has a quantizer for this, but importing it reconfigures the caller's logging.
    """
    blocks = weight.T.reshape(weight.shape[1], -1, block)
    low, high = blocks.min(2, keepdims=True), blocks.max(2, keepdims=True)
    scales = np.where(-low > high, low, high) / -8
    levels = (np.rint(blocks / np.where(scales, scales, 1)) + 8).clip(0, 15).astype(np.uint8)
    return levels[..., 0::2] | levels[..., 1::2] << 4, scales[..., 0].astype(np.float32)


def _apply(node: ir.Node, block: int) -> None:
    edit, weight_scale, bias = Editor(node), fixed(node, "weight_scale"), fixed(node, "bias")
    weight = fixed(node, "weight") * weight_scale
    if node.op_type == "QGemm":  # its bias is in levels
        bias = (bias * fixed(node, "input_scale") * weight_scale).astype(np.float32)
    packed, scales = _pack(weight, block)
    form = {"K": len(weight), "N": len(bias), "bits": 4, "block_size": block}
    form["accuracy_level"] = INT8_ARITHMETIC
    source = edit.add("DequantizeLinear", *operands(node, "input", *INPUT_GRID))
    output = edit.main("MatMulNBits", source, packed, scales, None, None, bias, domain=CONTRIB, **form)
    if optional(node, "output_scale"):
        output = edit.add("QuantizeLinear", output, *operands(node, *OUTPUT_GRID))
    replace(node.outputs[0], output)


REWRITE = at_one_node(
    "four-bit-weights",
    _ways,
    _apply,
    "4-bit weights, in blocks of {}".format,
    exact=False,
    local=True,
    largest_batch=LARGEST_BATCH,
)
