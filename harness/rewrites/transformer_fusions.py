"""The fusions of `onnxruntime.transformers`."""

import onnx_ir as ir

from harness.rewrites.base import GraphRewrite


def _apply(model: ir.Model) -> ir.Model | None:
    return None


REWRITE = GraphRewrite("fuse attention and GELU with onnxruntime.transformers", _apply)
