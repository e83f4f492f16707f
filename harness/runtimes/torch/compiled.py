"""The module under torch.compile, with its weights frozen."""

import os
import shutil
from typing import Any

import torch
from torch._inductor import config as inductor

from harness.core import Arrays, Unavailable
from harness.runtimes.base import Runner, Target
from harness.runtimes.shapes import Bind, compiling_runner
from harness.runtimes.torch import eager
from harness.runtimes.torch.loading.modules import load_network
from harness.runtimes.torch.loading.network import Network

RECOMPILES = 256


def require_compiler() -> None:
    compiler = os.environ.get("CXX", {"nt": "cl"}.get(os.name, "g++"))
    if not shutil.which(compiler):
        raise Unavailable(f"needs a C++ compiler: {compiler} is not on PATH (CXX names another)")


def compiled_runner(network: Network, free_shapes: bool = True) -> Runner:
    require_compiler()
    dynamo: Any = torch._dynamo
    dynamo.reset()
    # Past its limit, PyTorch would quietly run the module uncompiled.
    dynamo.config.recompile_limit, dynamo.config.fail_on_recompile_limit_hit = RECOMPILES, True
    # As an option of torch.compile, freezing comes too late for the weights to count as constants.
    inductor.freezing, inductor.compile_threads = True, 1

    def compile_for(feed: Arrays | None) -> Bind:
        compiled = torch.compile(network.module, dynamic=free_shapes and feed is None)
        return eager.runner(network, compiled).bind

    plain = eager.runner(network)
    return compiling_runner(compile_for, plain.read, plain.context)


@eager.on_threads
def load(target: Target) -> Runner:
    assert target.module is not None
    if target.module.form == "torchscript":
        raise Unavailable("torch.compile cannot take a TorchScript file")
    return compiled_runner(load_network(target.module))
