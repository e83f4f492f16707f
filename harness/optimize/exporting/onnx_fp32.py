"""model.fp32.onnx, from a module or from the user's own file. Runs in a worker."""

from dataclasses import replace
from pathlib import Path

from harness.graph import versions
from harness.graph.compatibility import oldest_onnxruntime
from harness.graph.reading import opset, read_outline
from harness.runtimes.building import BuildJob, Built


def build(job: BuildJob, users_file: Path | None, path: Path) -> Built:
    if users_file is None:
        from harness.optimize.exporting import torch_onnx  # a user's ONNX file needs no PyTorch

        built = torch_onnx.export(job, path)
    else:
        versions.runnable(users_file, path, job.opset, always_copy=True)
        built = Built({"copied_from": users_file.name, "opset": opset(read_outline(path))})
    return replace(built, oldest_onnxruntime=oldest_onnxruntime(path))
