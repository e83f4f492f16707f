"""Stores a large linear layer in 4 bits, for when reading its weights takes longer than using them."""

import numpy as np
import onnx_ir as ir

from harness.arrays import Array
from harness.graph.edit import CONTRIB, Editor, fixed, optional, replace
from harness.rewrites.base import Rewrite

PAST_THE_CACHE_BYTES = 2**21
BLOCKS = (128, 32)
INT8_ARITHMETIC = 4  # MatMulNBits' accuracy level


def _ways(node: ir.Node) -> list[int]:
    if node.op_type not in ("QGemm", "MatMulIntegerToFloat"):
        return []
    weight = fixed(node, 3 if node.op_type == "QGemm" else 1)
    return (
        [block for block in BLOCKS if len(weight) % block == 0]
        if weight.nbytes >= PAST_THE_CACHE_BYTES
        else []
    )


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
    edit, inputs = Editor(node), node.inputs
    if node.op_type == "QGemm":
        grid, weight = inputs[1:3], fixed(node, 3) * fixed(node, 4)
        bias = (fixed(node, 6) * fixed(node, 1) * fixed(node, 4)).astype(np.float32)
    else:
        grid, weight, bias = (inputs[2], inputs[4]), fixed(node, 1) * fixed(node, 3), fixed(node, 6)
    packed, scales = _pack(weight, block)
    form = {
        "K": len(weight),
        "N": len(bias),
        "bits": 4,
        "block_size": block,
        "accuracy_level": INT8_ARITHMETIC,
    }
    source = edit.add("DequantizeLinear", inputs[0], *grid)
    output = edit.main("MatMulNBits", source, packed, scales, None, None, bias, domain=CONTRIB, **form)
    replace(
        node.outputs[0],
        output if optional(node, 7) is None else edit.add("QuantizeLinear", output, *inputs[7:9]),
    )


REWRITE = Rewrite(
    "four-bit-weights", _ways, _apply, lambda block: f"4-bit weights, in blocks of {block}", exact=False
)
