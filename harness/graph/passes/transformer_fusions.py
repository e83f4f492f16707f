"""The fusions of `onnxruntime.transformers`, for the spellings that the other rewrites do not know."""

import io
from contextlib import redirect_stdout

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from harness.core import VariantError, describe
from harness.core.imports import without_warnings
from harness.graph.edit import constant
from harness.graph.passes import attention
from harness.graph.passes.base import throughout


def _apply(model: ir.Model) -> ir.Model | None:
    softmaxes = [node for node in model.graph if node.op_type == "Softmax"]
    has_attention = any(len(node.outputs[0].shape or range(4)) == 4 for node in softmaxes)
    if has_attention and attention.fuse(model.clone()):
        has_attention = False
    if not has_attention and not any(node.op_type == "Pow" for node in model.graph):
        return None
    from onnxruntime.transformers import optimizer  # slow to import, and most models have no use for it

    options = optimizer.FusionOptions("bert")
    # The weights stay in nodes of their own, where they can be quantized.
    options.use_multi_head_attention, options.enable_embed_layer_norm = True, False
    options.enable_bias_gelu = options.enable_bias_skip_layer_norm = False
    options.enable_attention = options.enable_skip_layer_norm = has_attention  # it finds the one by the other
    options.enable_shape_inference = has_attention  # it holds several copies of the weights
    options.use_raw_attention_mask(True)  # the other form needs all padding on the right
    with without_warnings(), redirect_stdout(io.StringIO()):  # it speaks of each pattern that it misses
        try:
            fused = optimizer.optimize_by_fusion(ir.to_proto(model), "bert", 0, 0, options)
        except Exception as error:  # on a graph that it does not expect, it raises any kind
            raise VariantError(describe(error)) from None
    if not any(fused.get_fused_operator_statistics().values()):
        return None
    result = ir.from_proto(fused.model)
    for name, value in result.graph.initializers.items():  # so that the copy of all the weights can be freed
        now, before = np.asarray(constant(value)), constant(model.graph.initializers.get(name))
        is_same = before is not None and np.array_equal(now, before)
        value.const_value = ir.tensor(np.asarray(before) if is_same else np.array(now), name=name)
    result.graph.opset_imports.setdefault("com.microsoft", 1)
    common.TopologicalSortPass()(result)
    common.NameFixPass()(result)
    return result


DESCRIPTION = "apply the fusions of onnxruntime.transformers"
REWRITE = throughout("transformer-fusions", DESCRIPTION, _apply, standard=False)
