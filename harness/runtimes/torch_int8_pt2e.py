"""torchao's static INT8. Its integer kernels exist only under torch.compile."""

import torch
import torchao.quantization.pt2e.quantizer.x86_inductor_quantizer  # noqa: F401 - registers those kernels

from harness.runtimes import torch_eager
from harness.runtimes.base import Runner, Target
from harness.runtimes.torch_compile import compiled_runner
from harness.sources.network import Network


@torch_eager.on_threads
def load(target: Target) -> Runner:
    assert target.path is not None
    with target.path.open("rb") as file:
        return compiled_runner(Network(torch.export.load(file).module()))
