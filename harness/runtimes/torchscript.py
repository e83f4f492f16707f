"""A frozen TorchScript file, which takes its inputs by position."""

import torch

from harness.runtimes import torch_eager
from harness.runtimes.base import Runner, Target
from harness.sources.network import Network


@torch_eager.on_threads
def load(target: Target) -> Runner:
    return torch_eager.runner(Network(torch.jit.load(target.path)))
