"""model.fp32.onnx, from a module or from the user's own file."""

from pathlib import Path

from harness.exporting.build import BuildJob, Built
from harness.graph.compatibility import oldest_onnxruntime
from harness.sources import onnx_file, onnx_versions


def build(job: BuildJob, path: Path) -> Built:
    if job.onnx is None:
        from harness.exporting import torch_onnx  # a user's ONNX file needs no PyTorch

        built = torch_onnx.export(job, path)
    else:
        onnx_versions.runnable(job.onnx, path, job.opset, always_copy=True)
        built = Built({"copied_from": job.onnx.name, "opset": onnx_file.opset(onnx_file.read_graph(path))})
    built.oldest_onnxruntime = oldest_onnxruntime(path)
    return built
