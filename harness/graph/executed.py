"""The graph that onnxruntime really runs. It suits this CPU alone, so it is read and never shipped."""

from collections import Counter
from pathlib import Path

import onnx_ir as ir
import onnxruntime

from harness.core.scratch import brief_folder
from harness.graph.reading import read_model
from harness.graph.session import open_session, session_options
from harness.records import Kernels

INTEGER_KERNELS = {
    "QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger", "MatMulIntegerToFloat", "ConvInteger",
    "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "QAttention", "MatMulNBits",
}  # fmt: skip
FLOAT_KERNELS = {
    "Conv", "FusedConv", "NhwcFusedConv", "ConvTranspose", "Gemm", "FusedGemm", "MatMul", "FusedMatMul",
    "Attention", "LSTM", "GRU", "RNN",
}  # fmt: skip


def open_with_graph(
    model: Path, options: onnxruntime.SessionOptions
) -> tuple[onnxruntime.InferenceSession, ir.Graph]:
    with brief_folder() as folder:
        options.optimized_model_filepath = str(folder / "executed.onnx")
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        return open_session(model, options), read_model(folder / "executed.onnx").graph


def count_kernels(model: Path) -> Kernels:
    _, graph = open_with_graph(model, session_options(1))
    operators = [node.op_type for node in graph.all_nodes()]
    integer = Counter(name for name in operators if name in INTEGER_KERNELS)
    return Kernels(integer=integer, floating=Counter(name for name in operators if name in FLOAT_KERNELS))
