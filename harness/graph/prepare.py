"""An FP32 file in the one form that the quantizer and the rewrites expect. The function stays the same."""

import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes import common

from harness.graph.edit import (
    Editor,
    bypass,
    made_by,
    other_operand,
    replace,
    sample_sizes,
    setting,
    settings,
    sizes,
    sole_user,
)
from harness.graph.gates import GATES
from harness.graph.integer_limits import suit_integer_kernels
from harness.graph.operands import if_fixed, operand
from harness.graph.reading import read_model
from harness.graph.session import open_session, session_options
from harness.graph.tidy import tidy


def _fold_constants(path: Path, scratch: Path) -> ir.Model:
    """onnxruntime's basic level folds constants and batch norm, and is the same on any hardware."""
    options = session_options(1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(Path(tempfile.mkdtemp(dir=scratch), "folded.onnx"))
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    options.add_session_config_entry("session.disable_prepacking", "1")
    open_session(path, options, disabled_optimizers=["MatMulAddFusion"])
    model = read_model(Path(options.optimized_model_filepath))
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):  # mapped, so copies of the graph share it
            value.const_value = ir.tensor(value.const_value.numpy(), name=value.name)
    return model


def _fix_reshape(node: ir.Node) -> None:
    wanted = sizes(node.outputs[0])
    if node.op_type in ("Reshape", "Flatten") and wanted and wanted.count(None) <= 1 and 0 not in wanted:
        shape = np.array([size or -1 for size in wanted])
        replace(node.outputs[0], Editor(node).main("Reshape", operand(node), shape))


def _name_global_pool(node: ir.Node) -> None:
    rank = len(sizes(operand(node))) if node.op_type == "ReduceMean" else 0
    axes = setting(node, "axes", if_fixed(node, "axes"))
    if rank < 3 or axes is None or sorted(int(axis) % rank for axis in axes) != list(range(2, rank)):
        return
    if operand(node).dtype == ir.DataType.FLOAT:
        edit = Editor(node)
        shape = (*sizes(operand(node))[:2], *[1] * (rank - 2))
        pooled = edit.main("GlobalAveragePool", operand(node), shape=shape)
        replace(node.outputs[0], pooled if setting(node, "keepdims", 1) else edit.add("Flatten", pooled))


def _relu_before_pool(node: ir.Node) -> None:
    """Next to its convolution, a ReLU costs nothing."""
    pool = made_by(operand(node), "MaxPool") if node.op_type == "Relu" else None
    after_convolution = pool and len(pool.outputs) == 1 and made_by(operand(pool), "Conv")
    if pool and after_convolution and sole_user(pool.outputs[0], "Relu"):
        active = Editor(node).main("Relu", operand(pool), shape=sizes(operand(pool)) or None)
        active.type = operand(pool).type
        replace(node.outputs[0], Editor(node, pool.name).main("MaxPool", active, **settings(pool)))


def _gate_beside_product(node: ir.Node) -> None:
    """As squeeze-excitation is often written, its gate is reshaped and expanded before it multiplies."""
    if node.op_type == "Expand" and (product := sole_user(node.outputs[0], "Mul")):
        features = other_operand(product, node.outputs[0])
        is_implied = sample_sizes(features) == sample_sizes(product.outputs[0]) != ()
        if made_by(operand(node), *GATES) and is_implied:
            bypass(node.outputs[0], operand(node))
    gate = made_by(operand(node), *GATES) if node.op_type in ("Reshape", "Unsqueeze") else None
    if gate and sole_user(gate.outputs[0], node.op_type) and len(sizes(node.outputs[0])) > 2:
        moved = Editor(node).main(node.op_type, operand(gate), *node.inputs[1:], **settings(node))
        moved.type, moved.shape = node.outputs[0].type, node.outputs[0].shape
        replace(node.outputs[0], Editor(node, gate.name).main(gate.op_type, moved, **settings(gate)))


def prepare(path: Path, scratch: Path) -> ir.Model:
    model = _fold_constants(path, scratch)
    common.RemoveUnusedOpsetsPass()(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    suit_integer_kernels(model)
    for simplify in (_name_global_pool, _fix_reshape, _relu_before_pool, _gate_beside_product):
        for node in list(model.graph):
            if node.inputs and not node.domain:
                simplify(node)
        tidy(model)
    common.NameFixPass()(model)
    return model
