"""model.fp32.onnx, from a module or from the user's own file."""

import importlib
from pathlib import Path

from harness.exporting.build import BuildJob, Built
from harness.sources import onnx_file


def build(job: BuildJob, path: Path) -> Built:
    if job.onnx is None:
        return importlib.import_module("harness.exporting.torch_onnx").export(job, path)
    onnx_file.runnable(job.onnx, path, job.opset, always_copy=True)
    return Built({"copied_from": job.onnx.name, "opset": onnx_file.opset(onnx_file.read_graph(path))})
