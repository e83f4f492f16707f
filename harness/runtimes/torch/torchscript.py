"""A frozen TorchScript file, which takes its inputs by position."""

from harness.runtimes.base import Runner, Target
from harness.runtimes.torch import eager, jit
from harness.runtimes.torch.loading.network import Network


@eager.on_threads
def load(target: Target) -> Runner:
    return eager.runner(Network(jit.load(target.path)))
