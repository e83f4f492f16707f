"""Reads the values inside a graph, by making them outputs."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime

from harness.core import Arrays
from harness.graph.reading import read_model
from harness.graph.session import as_given, open_session, session_options


def intermediate_outputs(
    path: Path, names: Iterable[str], threads: int = 1, optimized: bool = False
) -> Callable[[Arrays], Arrays]:
    model, wanted = read_model(path), list(dict.fromkeys(names))
    values = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs.extend(values[name] for name in wanted if not values[name].is_graph_output())
    options = session_options(threads)
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    session = open_session(ir.to_proto(model).SerializeToString(), options)
    return lambda feed: dict(zip(wanted, session.run(wanted, as_given(session, feed)), strict=False))


def every_output(path: Path, graph: ir.Graph, feed: Arrays) -> Arrays:
    """Of each node of the file's graph."""
    values = intermediate_outputs(path, (v.name for node in graph for v in node.outputs if v.name))(feed)
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
