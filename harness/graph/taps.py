"""Reads the values inside a graph, by making them outputs."""

from collections.abc import Callable, Iterable
from pathlib import Path

import onnx
import onnxruntime

from harness.arrays import Arrays
from harness.runtimes import ort
from harness.sources.onnx_file import read_graph


def tap(path: Path, names: Iterable[str], threads: int = 1) -> Callable[[Arrays], Arrays]:
    model = read_graph(path)
    wanted = list(dict.fromkeys(names))
    present = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in present)
    options = ort.session_options(threads)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    session = ort.open_session(model.SerializeToString(), options)
    inputs = [value.name for value in session.get_inputs()]
    return lambda feed: dict(zip(wanted, session.run(wanted, {n: feed[n] for n in inputs}), strict=False))
