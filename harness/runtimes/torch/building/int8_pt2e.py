"""Static INT8 by torchao, the successor of PyTorch's deprecated quantizer."""

import io
import re
from contextlib import nullcontext
from pathlib import Path

import torch
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from harness.core import Unavailable
from harness.runtimes.building import BuildJob, Built
from harness.runtimes.torch.capture.fast_paths import without_fast_paths
from harness.runtimes.torch.capture.guards import distinct
from harness.runtimes.torch.capture.program import capture_program
from harness.runtimes.torch.capture.python_calls import following_sizes
from harness.runtimes.torch.compiled import require_compiler
from harness.runtimes.torch.eager import run_network
from harness.runtimes.torch.loading.modules import load_network
from harness.runtimes.torch.loading.network import Flat, Network, to_tensors


def _refuse_size_branches(network: Network, job: BuildJob) -> None:
    """Quantizing drops a program's guards. Parity tries a size of 1, so a guard against only that may go."""
    for guard in distinct(capture_program(network, job.signature, job.example, nullcontext()).guards):
        if guard.line and not re.fullmatch(r"\w+ >= 2", guard.condition):
            message = f"the model branches on a size ({guard.line}), and torchao would keep one branch"
            raise Unavailable(message)


def build(job: BuildJob, path: Path) -> Built:
    assert job.module is not None
    require_compiler()
    if job.module.form == "torchscript":
        raise Unavailable("torchao cannot take a TorchScript file")
    example = tuple(to_tensors(job.example).values())
    free = tuple(dict.fromkeys(tensor.free_axes, torch.export.Dim.AUTO) for tensor in job.signature.inputs)
    network = load_network(job.module)
    _refuse_size_branches(network, job)
    flat, calibration = Flat(network, list(job.example)), job.calibration.for_model(run_network(network))
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(reduce_range=True))
    with without_fast_paths(network, job.example), following_sizes(network.module), torch.no_grad():
        captured = torch.export.export(flat, example, dynamic_shapes=(free,)).module(check_guards=False)
        observed = quantize_pt2e.prepare_pt2e(captured, quantizer)
        for feed in calibration.feeds():
            observed(*to_tensors(feed).values())
        program = torch.export.export(quantize_pt2e.convert_pt2e(observed), example, dynamic_shapes=free)
    program.example_inputs = None  # they are the user's data
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    path.write_bytes(buffer.getbuffer())
    return Built({"tool": "torchao", "activations": "uint8, 7 bits", "calibration_samples": len(calibration)})
