"""Converts a user's ONNX file to versions that onnxruntime can run."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx import version_converter
from onnx_ir.passes import common

from harness.core import InputError, describe
from harness.graph.reading import HAS_MAPS, load_side_files, opset, precision, read_model, side_files, tensors
from harness.graph.saving import IR_WITHOUT_NEW_TYPES, one_node_model, write
from harness.graph.session import is_refusal, open_session, session_options


def newest_opset(quantized: bool = True) -> int:
    """The newest that this onnxruntime runs, which it tells only by refusing the next."""
    operator, one = "QuantizeLinear" if quantized else "Mul", np.array(1, np.float32)
    for version in range(onnx.defs.onnx_opset_version(), 13, -1):
        try:
            probe = one_node_model(operator, {"x": one[None]}, {"scale": one}, version)
            open_session(probe, session_options(1))
            return version
        except Exception as error:
            if not is_refusal(error):
                raise
    return 13


def _opens(path: Path) -> bool:
    try:
        open_session(path, session_options(1))
    except Exception as error:
        if not is_refusal(error):
            raise
        return False
    return True


def _as_it_is(path: Path, destination: Path, always_copy: bool) -> Path:
    return Path(shutil.copyfile(path, destination)) if always_copy else path


def runnable(path: Path, destination: Path, oldest_opset: int = 7, always_copy: bool = False) -> Path:
    """The file itself where onnxruntime takes its versions, or else a converted copy."""
    model = read_model(path)
    found, newest = opset(model), newest_opset(always_copy or precision(model) != "fp32")
    wanted = min(max(found, oldest_opset), newest)
    known_types = all(tensor.dtype <= ir.DataType.INT4 for tensor in tensors(model))
    lower_ir = model.ir_version > IR_WITHOUT_NEW_TYPES and known_types
    sides = side_files(model, path)
    is_linked = any(side.is_symlink() for side in sides)  # a graph in memory cannot follow those
    if wanted == found and not (lower_ir or always_copy or is_linked):
        return path
    if model.meta[HAS_MAPS] or not found:  # scikit-learn's may have no standard operator
        return _as_it_is(path, destination, always_copy)
    if wanted != found:
        try:
            model = ir.from_proto(version_converter.convert_version(ir.to_proto(model), wanted))
        except Exception as error:
            if not sides and _opens(path):
                return _as_it_is(path, destination, always_copy)
            wanted_for = f"opset {wanted} for onnxruntime {onnxruntime.__version__}: {describe(error, 200)}"
            raise InputError(f"{path} has opset {found}, and cannot be converted to {wanted_for}") from None
    load_side_files(model, path)
    if known_types:
        model.ir_version = min(max(model.ir_version, 7), IR_WITHOUT_NEW_TYPES)
    common.RemoveInitializersFromInputsPass()(model)  # or they are not constants
    names = Counter(node.name for node in model.graph)
    for index, node in enumerate(model.graph):  # profiles and options go by these
        if not node.name or names[node.name] > 1:
            node.name = f"{node.name or node.op_type}_{index}"
    write(model, destination, bool(sides))
    return destination
