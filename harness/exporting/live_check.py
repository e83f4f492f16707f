"""Runs the live module beside what a builder makes of it."""

from dataclasses import replace

import torch

from harness.capture.branches import Explorer
from harness.exporting.build import BuildJob
from harness.options import Options
from harness.parity.varied import Attempt, VariedCheck
from harness.runtimes import torch_eager
from harness.sources.network import Network


def run_network(network: Network) -> Attempt:
    # Not inference mode: what a module caches there could not be exported afterwards.
    return replace(torch_eager.runner(network), context=torch.no_grad).attempt


def explorer_for(network: Network, job: BuildJob) -> Explorer:
    check = VariedCheck(job.varied(), run_network(network), Options(atol=job.atol))
    return Explorer(check, job.example, job.weight_bytes)
