"""Frozen TorchScript: traced for each way that sizes steer the model, and scripted where values do."""

import io
import math  # noqa: F401 - for the conditions that TorchScript compiles here
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from harness.core import Arrays, Unavailable, VariantError, conditions
from harness.records import SizeRange
from harness.runtimes.building import BuildJob, Built
from harness.runtimes.torch import jit
from harness.runtimes.torch.capture.branches import Branch, BranchFinder, Cover
from harness.runtimes.torch.capture.guards import Guard
from harness.runtimes.torch.capture.tracing import SelfChecking, SteeredByData, ready_to_trace, script
from harness.runtimes.torch.eager import run_network
from harness.runtimes.torch.loading.modules import shared_network
from harness.runtimes.torch.loading.network import Network

_known_guards: dict[Any, list[Guard] | None] = {}  # torch-int8 has the same as TorchScript


def _trace(network: Network, example: Arrays) -> tuple[Any, SelfChecking]:
    with ready_to_trace(network, example) as flat:
        return flat.trace(example), flat


def _guards(job: BuildJob, example: Arrays) -> list[Guard] | None:
    """Those of the float model, or None where torch.export cannot capture it."""
    from harness.runtimes.torch.capture.program import capture_program  # slow, and most traces read no size

    assert job.module is not None
    key = (job.module, *job.signature.sizes_of(example).values())
    if key not in _known_guards:
        try:
            program = capture_program(shared_network(job.module), job.signature, example, nullcontext())
            _known_guards[key] = program.guards
        except Exception:  # it gives up with any kind of error
            _known_guards[key] = None
    return _known_guards[key]


def _dispatcher(traces: list[tuple[str, Any, SelfChecking]], job: BuildJob, size_range: SizeRange) -> Any:
    """Runs the first trace whose condition holds, and raises where none does or its own check fails."""
    places = {t.name: i for i, t in enumerate(job.signature.inputs)}
    inputs = ", ".join(f"input_{place}" for place in places.values())
    source = f"def forward(self, {inputs}):\n"
    for name, ((tensor, axis), *_) in job.signature.free_axes.items():
        if any(name in conditions.axes_in(condition) for condition, _, _ in traces):
            source += f"    {name} = input_{places[tensor]}.size({axis})\n"
    for number, (condition, _, flat) in enumerate(traces):
        source += f"    if {condition}:\n        outputs_{number} = self.branch_{number}({inputs})\n"
        result = f"outputs_{number}"
        if flat.is_checked:
            refusal = f"{conditions.REFUSAL}sizes that take the example's way through {'; '.join(flat.lines)}"
            source += f"        if not bool({result}[-1]):\n            raise ValueError({refusal!r})\n"
            result = ", ".join(f"{result}[{index}]" for index in range(len(job.signature.outputs)))
        source += f"        return {result}\n"
    if all(condition != conditions.ALWAYS for condition, _, _ in traces):
        source += f"    raise ValueError({conditions.REFUSAL + size_range.describe()!r})\n"

    class Dispatcher(torch.jit.ScriptModule):
        def __init__(self) -> None:
            super().__init__()
            for number, (_, traced, _) in enumerate(traces):
                setattr(self, f"branch_{number}", traced)
            self.define(source)

    return Dispatcher()


def _cover(network: Network, job: BuildJob, first: tuple[Any, SelfChecking]) -> Cover:
    def capture(example: Arrays) -> Branch:
        traced, flat = first if example is job.example else _trace(network, example)
        alone = _dispatcher([(conditions.ALWAYS, traced, flat)], job, SizeRange())
        return Branch((traced, flat), run_network(Network(alone)), list(_guards(job, example) or ()))

    return BranchFinder(job, run_network(network)).cover(capture)


def _compile(network: Network, job: BuildJob) -> tuple[Any, str, SizeRange]:
    """A ScriptModule that takes the inputs by position, how it was made, and where it holds."""
    try:
        traced, flat = _trace(network, job.example)
    except SteeredByData as error:
        return script(network, job.example, error), "scripted", SizeRange()
    if not flat.is_checked:  # it then runs the very operators that the model does, at any size
        return traced, "traced", SizeRange()
    traces, size_range, complete = [(conditions.ALWAYS, traced, flat)], SizeRange(), True
    if flat.needs_a_selection or (flat.lines and job.signature.free_axes):
        if flat.needs_a_selection or _guards(job, job.example) is None:
            size_range = SizeRange(lines=flat.lines, as_at=job.signature.sizes_of(job.example))
            complete = False
        else:
            cover = _cover(network, job, (traced, flat))
            traces = [(branch.condition, branch.graph[0], branch.graph[1]) for branch in cover.branches]
            size_range, complete = cover.size_range, cover.complete
    if not complete:
        with suppress(VariantError):
            return script(network, job.example, ""), "scripted", SizeRange(edges=size_range.edges)
    return _dispatcher(traces, job, size_range), "traced", size_range


def save_frozen(network: Network, job: BuildJob, path: Path) -> tuple[str, SizeRange]:
    compiled, method, size_range = _compile(network, job)
    if "torchvision::" in str(compiled.inlined_graph):
        raise Unavailable("it uses torchvision's operators, which PyTorch alone cannot load")
    buffer = io.BytesIO()  # jit.save hides a full disk behind an error of its own
    jit.save(jit.freeze(compiled.eval()), buffer)
    path.write_bytes(buffer.getbuffer())
    return method, size_range


def build(job: BuildJob, path: Path) -> Built:
    assert job.module is not None
    method, size_range = save_frozen(shared_network(job.module), job, path)
    return Built({"method": method, "frozen": True}, size_range=size_range)
