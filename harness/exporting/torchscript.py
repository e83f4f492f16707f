"""Frozen TorchScript: traced where that is sound, and scripted where the data steers the model."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from harness.errors import Unavailable, VariantError, describe
from harness.exporting.build import BuildJob, Built
from harness.sources.modules import shared_network
from harness.sources.network import Flat, Network, to_tensors

READS_A_VALUE = ("aten.item", "aten._local_scalar_dense", "aten.is_nonzero", "cond", "while_loop")


def _steered_by_data(flat: Flat, example: tuple[torch.Tensor, ...]) -> bool:
    """The tracer warns alike of checks on shapes and on values. torch.export tells them apart."""
    try:
        program = torch.export.export(flat, example)
    except Exception as error:
        return (
            "data-dependent" in str(error) or "DataDependent" in type(error).__name__ or "numpy" in str(error)
        )
    return any(str(node.target).startswith(READS_A_VALUE) for node in program.graph.nodes)


def _length(value: Any) -> Any:
    return value.size(0) if isinstance(value, torch.Tensor) and torch.jit.is_tracing() else len(value)


@contextmanager
def following_len(model: torch.nn.Module) -> Iterator[None]:
    """The tracer follows x.size(0), but would take len(x) for a constant, and so fix the batch size."""
    kinds = {type(part) for part in model.modules() if not type(part).__module__.startswith("torch.")}
    homes = [getattr(kind.forward, "__globals__", {}) for kind in kinds]
    homes = [home for home in homes if "len" not in home]
    for home in homes:
        home["len"] = _length
    try:
        yield
    finally:
        for home in homes:
            home.pop("len", None)


def compile_network(network: Network, job: BuildJob) -> tuple[Any, str]:
    """A ScriptModule that takes the inputs by position, and how it was made."""
    if not hasattr(torch.jit, "trace"):
        raise Unavailable("this PyTorch has no TorchScript")
    example = tuple(to_tensors(job.example).values())
    flat = Flat(network, list(job.example))
    with torch.no_grad(), following_len(network.module), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        traced = torch.jit.trace(flat, example, check_trace=False)
    frozen_values = [w for w in caught if str(w.message).startswith("Converting a tensor")]
    if not frozen_values or not _steered_by_data(flat, example):
        return traced, "traced"
    try:
        scripted = torch.jit.script(network.module)
    except Exception as error:
        where = f"{Path(frozen_values[0].filename).name}, line {frozen_values[0].lineno}"
        raise VariantError(
            f"its control flow depends on the data ({where}), and it cannot be scripted: "
            f"{describe(error, 200)}"
        ) from None
    whole = Flat(Network(scripted, network.required, network.optional, network.positional), list(job.example))
    with torch.no_grad():  # a scripted callee keeps its branches
        return torch.jit.trace(whole, example, check_trace=False), "scripted"


def save_frozen(network: Network, job: BuildJob, path: Path) -> str:
    compiled, method = compile_network(network, job)
    buffer = io.BytesIO()  # torch.jit.save hides a full disk behind an error of its own
    torch.jit.save(torch.jit.freeze(compiled.eval()), buffer)
    path.write_bytes(buffer.getbuffer())
    return method


def build(job: BuildJob, path: Path) -> Built:
    assert job.module is not None
    return Built({"method": save_frozen(shared_network(job.module), job, path), "frozen": True})
