"""torchao's static INT8. Its integer kernels exist only under torch.compile."""

import torch
import torchao.quantization.pt2e.quantizer.x86_inductor_quantizer  # noqa: F401 - registers those kernels

from harness.runtimes.base import Runner, Target
from harness.runtimes.torch import eager
from harness.runtimes.torch.compiled import compiled_runner
from harness.runtimes.torch.loading.network import Network


@eager.on_threads
def load(target: Target) -> Runner:
    assert target.path is not None
    with target.path.open("rb") as file:
        module = torch.export.load(file).module()
    # With free shapes, Inductor expects the wrong layout from an integer convolution on one channel.
    weights = [each for each in module.buffers() if each.dtype == torch.int8]
    one_channel = any(each.ndim > 2 and each.shape[1] == 1 for each in weights)
    return compiled_runner(Network(module), free_shapes=not one_channel)
