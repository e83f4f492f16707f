"""PyTorch's static INT8: in eager mode for a model with stubs, and in graph mode for any other."""

import importlib
import operator
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from harness.core import Unavailable, VariantError, describe
from harness.records import Kernels
from harness.runtimes.building import BuildJob, Built
from harness.runtimes.torch.building.int8_parts import CONVOLUTIONS, WEIGHTED, observe_parts
from harness.runtimes.torch.building.torchscript import save_frozen
from harness.runtimes.torch.eager import run_network
from harness.runtimes.torch.int8 import ENGINE, use_engine
from harness.runtimes.torch.loading.modules import load_network
from harness.runtimes.torch.loading.network import Flat, Network, to_tensors

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
FUSIONS = (
    (CONVOLUTIONS, NORMS, (nn.ReLU,)),
    (CONVOLUTIONS, NORMS),
    (CONVOLUTIONS, (nn.ReLU,)),
    ((nn.Linear,), (nn.ReLU,)),
    ((nn.Linear,), (nn.BatchNorm1d,)),
)


def _quantization() -> Any:
    try:
        return importlib.import_module("torch.ao.quantization")
    except ImportError:
        raise Unavailable("this PyTorch has no torch.ao.quantization; try torch-int8-pt2e") from None


def _fuse(model: Any) -> None:
    if hasattr(model, "fuse_model"):
        model.fuse_model()
        return
    for chain in [module for module in model.modules() if isinstance(module, nn.Sequential)]:
        names = list(chain._modules)
        for start in range(len(names)):
            for pattern in FUSIONS:
                run = list(chain)[start : start + len(pattern)]
                if len(run) == len(pattern) and all(
                    map(operator.contains, pattern, map(type, run), strict=True)
                ):
                    _quantization().fuse_modules(chain, names[start : start + len(pattern)], inplace=True)
                    break


def _calibrate(network: Network, job: BuildJob) -> None:
    with torch.no_grad():
        for feed in job.calibration.feeds():
            network(to_tensors(feed))


def _with_stubs(network: Network, job: BuildJob) -> Network:
    quantization, model = _quantization(), network.module
    _fuse(model)
    model.qconfig = quantization.get_default_qconfig(ENGINE)
    quantization.prepare(model, inplace=True)
    _calibrate(network, job)
    quantization.convert(model, inplace=True)
    return network


def _by_graph(network: Network, job: BuildJob) -> tuple[Network, str]:
    mapping = _quantization().get_default_qconfig_mapping(ENGINE)
    from torch.ao.quantization import quantize_fx

    def observe(module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
        return quantize_fx.prepare_fx(_with_arity(module, len(inputs)), mapping, inputs)

    example = to_tensors(job.example)
    try:
        whole = observe(Flat(network, list(example)), tuple(example.values()))
    except Exception as error:
        if not (parts := observe_parts(network, example, observe)):
            cause = describe(error, 200)
            raise VariantError(f"PyTorch's graph-mode quantizer cannot trace it: {cause}") from None
        _calibrate(network, job)
        for part in parts:
            part.graph_module = quantize_fx.convert_fx(part.graph_module)  # type: ignore[arg-type]
        return network, f"graph, in {len(parts)} parts"
    _calibrate(Network(whole), job)
    return Network(quantize_fx.convert_fx(whole)), "graph"


def _with_arity(module: nn.Module, count: int) -> nn.Module:
    """torch.fx cannot trace *args, so this gives `forward` a parameter for each input."""
    graph = torch.fx.Graph()
    inputs = tuple(graph.placeholder(f"input_{index}") for index in range(count))
    graph.output(graph.call_module("flat", inputs))
    return torch.fx.GraphModule({"flat": module}, graph).eval()


def _spell_out_padding(model: nn.Module) -> None:
    """Quantized convolutions take no padding="same"."""
    for layer in model.modules():
        if isinstance(layer, CONVOLUTIONS) and isinstance(layer.padding, str):
            ends = layer._reversed_padding_repeated_twice
            if ends[::2] == ends[1::2]:
                layer.padding = tuple(ends[::-2])


def convert(job: BuildJob) -> tuple[Network, str]:
    assert job.module is not None
    if job.module.form in ("program", "torchscript"):
        raise Unavailable("PyTorch's quantizer needs the model's Python class")
    use_engine()
    network = load_network(job.module)
    job = replace(job, calibration=job.calibration.for_model(run_network(network)))
    _spell_out_padding(network.module)
    if any(isinstance(module, _quantization().QuantStub) for module in network.module.modules()):
        return _with_stubs(network, job), "eager, with stubs"
    return _by_graph(network, job)


def count_kernels(model: nn.Module) -> Kernels:
    layers = list(model.modules())
    packed = [type(m).__name__ for m in layers if hasattr(m, "_weight_bias") and hasattr(m, "scale")]
    floating = [type(m).__name__ for m in layers if isinstance(m, (*WEIGHTED, nn.RNNBase))]
    return Kernels(integer=Counter(f"quantized {name}" for name in packed), floating=Counter(floating))


def build(job: BuildJob, path: Path) -> Built:
    network, mode = convert(job)
    _, size_range = save_frozen(network, job, path)
    # The x86 defaults keep activations to 7 bits, so sums cannot saturate on a CPU without VNNI.
    recipe = {"mode": mode, "backend": ENGINE, "activations": "uint8, 7 bits", "weights": "int8, per channel"}
    samples = {"calibration_samples": len(job.calibration)}
    return Built(recipe | samples, count_kernels(network.module), size_range)
