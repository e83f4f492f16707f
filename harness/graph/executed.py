"""The graph that onnxruntime really runs. It suits this CPU alone, so it is read and never shipped."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime

from harness.records.variants import Kernels
from harness.runtimes import ort
from harness.scratch import brief_folder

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
) -> tuple[onnxruntime.InferenceSession, onnx.GraphProto]:
    with brief_folder() as folder:
        options.optimized_model_filepath = str(Path(folder, "executed.onnx"))
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        session = ort.open_session(model, options)
        return session, onnx.load(options.optimized_model_filepath, load_external_data=False).graph


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """In order, with the nodes of a loop or branch in its place."""
    for node in graph.node:
        bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
        yield from (inner for body in bodies for inner in all_nodes(body)) if bodies else [node]


def count_kernels(model: Path) -> Kernels:
    _, graph = open_with_graph(model, ort.session_options(1))
    operators = [node.op_type for node in all_nodes(graph)]
    return Kernels(
        integer=Counter(name for name in operators if name in INTEGER_KERNELS),
        floating=Counter(name for name in operators if name in FLOAT_KERNELS),
    )
