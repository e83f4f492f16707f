"""A module as an ONNX file: by torch.export, or through TorchScript where that cannot capture it."""

import ast
import re
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from harness.errors import HarnessError, InputError, VariantError, describe
from harness.exporting.build import BuildJob, Built
from harness.exporting.torchscript import compile_network, following_len
from harness.graph.files import save
from harness.graph.names import name_after_layers
from harness.runtimes import ort
from harness.sources import onnx_versions
from harness.sources.modules import shared_network
from harness.sources.network import Flat, Network, to_tensors


def _names(job: BuildJob) -> dict[str, Any]:
    return {
        "input_names": [tensor.name for tensor in job.signature.inputs],
        "output_names": [tensor.name for tensor in job.signature.outputs],
        "opset_version": job.opset,
    }


def _by_torch_export(network: Network, job: BuildJob) -> ir.Model:
    axes = tuple(tensor.free_axes for tensor in job.signature.inputs)
    program = torch.onnx.export(
        Flat(network, list(job.example)),
        tuple(to_tensors(job.example).values()),
        dynamic_shapes=(axes,) if any(axes) else None,
        verbose=False,
        **_names(job),
    )
    assert program is not None
    if program.model.opset_imports[""] != job.opset:
        raise VariantError(f"it cannot be converted to opset {job.opset}")
    return program.model


def _by_torchscript(network: Network, job: BuildJob) -> ir.Model:
    compiled, method = compile_network(network, job)  # refuses to bake one branch in
    path = Path(tempfile.mkdtemp(dir=job.scratch)) / "model.onnx"
    axes = {tensor.name: tensor.free_axes for tensor in (*job.signature.inputs, *job.signature.outputs)}
    has_branches = method == "scripted" or isinstance(network.module, torch.jit.ScriptModule)
    with following_len(network.module):
        torch.onnx.export(
            compiled if has_branches else Flat(network, list(job.example)),
            tuple(to_tensors(job.example).values()),
            str(path),
            dynamo=False,
            dynamic_axes=axes,
            **_names(job),
        )
    return ir.load(path)


def _layer(node: ir.Node) -> str:
    """The path of the module that a node came from, below the wrapper's `model`."""
    weight = node.inputs[1] if node.op_type == "Conv" else None
    if weight is not None and (own := re.fullmatch(r"model\.(.+)\.weight(_\d+)?", weight.name or "")):
        return own[1]  # with a batch norm folded in, the node would be named after that
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        return (["", *ast.literal_eval(scopes)[:-1]][-1]).removeprefix("model").lstrip(".")
    parts = (node.name or "").split("/")[2:-1]
    # The older exporter repeats a Sequential's name in that of its member.
    return ".".join(a for a, b in pairwise([*parts, ""]) if not b.startswith(f"{a}."))


def _prove_sizes(path: Path, job: BuildJob) -> None:
    """An exporter can fix a size without saying so. Parity checks the values later."""
    session = ort.open_session(path, ort.session_options(1))
    count = job.signature.fixed_batch or 3
    feed = {
        value.name: job.example[value.name].take(range(count), 0, mode="wrap")
        for value in session.get_inputs()
    }
    session.run(None, feed)


def export(job: BuildJob, path: Path) -> Built:
    assert job.module is not None
    if job.opset > (newest := onnx_versions.newest_opset()):
        raise InputError(f"--opset {job.opset} is too new: this onnxruntime takes up to {newest}")
    network = shared_network(job.module)
    exporters = {"torch.export": _by_torch_export, "torchscript": _by_torchscript}
    if job.module.form == "torchscript":
        del exporters["torch.export"]
    causes = []
    for name, exporter in exporters.items():
        try:
            model = exporter(network, job)
            name_after_layers(model, _layer)
            save(model, path)
            _prove_sizes(path, job)
        except OSError:
            raise
        except Exception as error:
            causes.append(
                describe(error, 250) if isinstance(error, HarnessError) else f"{name}: {describe(error, 250)}"
            )
        else:
            return Built({"exporter": name, "opset": job.opset})
    raise VariantError(f"the ONNX export failed. {'; '.join(causes)}")
