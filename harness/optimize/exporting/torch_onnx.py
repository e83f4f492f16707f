"""A module as an ONNX file: by torch.export, or through TorchScript where that covers more."""

import ast
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common

from harness.core import Arrays, Attempt, HarnessError, InputError, VariantError, conditions, describe
from harness.graph import versions
from harness.graph.declare import declare_signature, widen_outputs
from harness.graph.join import join
from harness.graph.names import name_after_layers
from harness.graph.operands import operand
from harness.graph.saving import save
from harness.graph.size_guard import compile_condition, editor_at_end, refuse_unless
from harness.records import SizeRange
from harness.runtimes.base import Target
from harness.runtimes.building import BuildJob, Built
from harness.runtimes.onnxruntime.load import load
from harness.runtimes.torch.capture import older_exporter
from harness.runtimes.torch.capture.branches import Branch, BranchFinder, Cover
from harness.runtimes.torch.capture.guards import Guard
from harness.runtimes.torch.capture.onnx_operators import ForOnnx
from harness.runtimes.torch.capture.program import capture_program, guards_of
from harness.runtimes.torch.capture.tracing import ADVICE, SteeredByData, ready_to_trace, script
from harness.runtimes.torch.eager import run_network
from harness.runtimes.torch.loading.modules import shared_network
from harness.runtimes.torch.loading.network import Network
from harness.runtimes.torch.loading.user_code import failing_line

UNCHANGED = "sizes_as_traced"
FAKE_QUANTIZED = (
    "it is prepared for quantization-aware training, and its fake quantizers are on. In the function that "
    "builds it, call model.apply(torch.ao.quantization.disable_fake_quant), with its weights loaded first. "
    "The harness then exports and quantizes the trained float weights"
)


@dataclass(frozen=True)
class Export:
    exporter: str
    model: ir.Model
    size_range: SizeRange
    matches: bool  # on all that was tried
    complete: bool


def _layer(node: ir.Node) -> str:
    """The path of the module that a node came from, below the wrapper's `model`."""
    weight = operand(node, "weight") if node.op_type == "Conv" else None
    if weight is not None and (own := re.fullmatch(r"model\.(.+)\.weight(_\d+)?", weight.name or "")):
        return own[1]  # with a batch norm folded in, the node would be named after that
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        modules = [scope for scope in ast.literal_eval(scopes)[:-1] if scope.startswith("model.")]
        return modules[-1].removeprefix("model.") if modules else ""
    parts = (node.name or "").split("/")[2:-1]
    # The older exporter repeats a Sequential's name in that of its member.
    return ".".join(a for a, b in pairwise([*parts, ""]) if not b.startswith(f"{a}."))


class _Exporter:
    def __init__(self, network: Network, job: BuildJob) -> None:
        self.network, self.job, self.finder = network, job, BranchFinder(job, run_network(network))
        self.folder = Path(tempfile.mkdtemp(dir=job.scratch))
        self.causes: list[str] = []
        self.why_script: str | None = None
        self.left_attention = False

    def attempts(self) -> Iterator[Export]:
        """Lazily, since the first is nearly always all that is needed."""
        assert self.job.module is not None
        reads_sizes = False
        if self.job.module.form != "torchscript":
            for export in self._attempt("torch.export", self._by_torch_export):
                yield export
                reads_sizes = export.matches and bool(export.size_range.lines)
                if not export.matches and self.left_attention:
                    yield from self._attempt("torch.export", lambda feed: self._by_torch_export(feed, True))
                if reads_sizes:  # a trace would hold for no more
                    self.why_script = f"it holds only for {export.size_range.describe()}"
        if not reads_sizes:
            yield from self._attempt("torchscript", self._by_tracing)
        if self.why_script:
            yield from self._attempt("torchscript", self._by_scripting)

    def _attempt(self, exporter: str, capture: Callable[[Arrays], Branch]) -> Iterator[Export]:
        try:
            export = self._finish(exporter, self.finder.cover(capture))
        except OSError:
            raise
        except SteeredByData as error:
            self.why_script, self.causes = str(error), []
        except Exception as error:
            line, cause = failing_line(error), describe(error, 250)
            where = f"{exporter}, at {line}" if line else exporter
            self.causes.append(cause if isinstance(error, HarnessError) else f"{where}: {cause}")
        else:
            yield export

    def _by_torch_export(self, example: Arrays, every_attention: bool = False) -> Branch:
        signature, operators = self.job.signature, ForOnnx(every_attention)
        program = capture_program(self.network, signature, example, operators)
        self.left_attention = operators.left_attention
        axes = tuple(tensor.free_axes for tensor in signature.inputs)
        with torch.backends.nnpack.flags(enabled=False):  # its choice of kernel would add a guard
            converted = torch.onnx.export(
                program.exported,
                dynamic_shapes=(axes,) if any(axes) else None,
                verbose=False,
                input_names=[tensor.name for tensor in signature.inputs],
                output_names=[tensor.name for tensor in signature.outputs],
                opset_version=self.job.opset,
            )
        assert converted is not None and converted.exported_program is not None
        if converted.model.opset_imports[""] != self.job.opset:
            raise VariantError(f"it cannot be converted to opset {self.job.opset}")
        guards = program.guards + guards_of(converted.exported_program, signature, example)
        return self._branch(converted.model, guards)

    def _new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / "model.onnx"

    def _by_older_exporter(self, module: Any, example: Arrays, more_outputs: list[str]) -> ir.Model:
        job = self.job
        return older_exporter.export(
            module, example, job.signature, more_outputs, job.opset, self._new_path()
        )

    def _by_tracing(self, example: Arrays) -> Branch:
        with ready_to_trace(self.network, example, lambda: ForOnnx(every_attention=True)) as flat:
            traced = flat.trace(example)
            has_branches = isinstance(self.network.module, torch.jit.ScriptModule)
            more_outputs = [UNCHANGED] if flat.is_checked else []
            model = self._by_older_exporter(traced if has_branches else flat, example, more_outputs)
        branch = self._branch(model, [])
        if flat.is_checked:
            self.why_script = f"it reads a size ({'; '.join(flat.lines)})"
            model.meta["lines"], model.meta["needs_a_selection"] = flat.lines, flat.needs_a_selection
        return branch

    def _by_scripting(self, example: Arrays) -> Branch:
        scripted = script(self.network, example, self.why_script)
        try:
            return self._branch(self._by_older_exporter(scripted, example, []), [])
        except OSError:
            raise
        except Exception as error:
            cause = f"{self.why_script}, and ONNX cannot keep its branches ({describe(error, 200)})"
            raise VariantError(f"{cause}. {ADVICE}") from None

    def _branch(self, model: ir.Model, guards: list[Guard]) -> Branch:
        name_after_layers(model, _layer)
        declare_signature(model, self.job.signature)
        return Branch(model, self._loaded(model), guards)

    def _loaded(self, model: ir.Model) -> Attempt:
        save(model, path := self._new_path())
        runner = load(Target(path), 1)

        def run(feed: Arrays) -> Arrays | str:
            if isinstance(outputs := runner.attempt(feed), str):
                return outputs
            widen_outputs(model, outputs)
            return outputs if outputs.pop(UNCHANGED, True) else conditions.REFUSAL

        return run

    def _finish(self, exporter: str, cover: Cover) -> Export:
        *earlier, last = cover.branches
        model, size_range, places = last.graph, cover.size_range, self.job.signature.free_axes
        for branch in reversed(earlier):
            join(branch.graph, model, branch.condition, places)
            model = branch.graph
        edit, checks = editor_at_end(model.graph), []
        if size_range.condition != conditions.ALWAYS:
            checks.append(compile_condition(edit, size_range.condition, places))
        if model.graph.outputs[-1].name == UNCHANGED:
            checks.append(model.graph.outputs.pop())
            size_range.lines, size_range.as_at = model.meta["lines"], dict(self.finder.sizes)
        if checks:
            inside = edit.add("And", *checks) if len(checks) > 1 else checks[0]
            refuse_unless(edit, inside, size_range.describe())
        common.RemoveUnusedNodesPass()(model)
        declare_signature(model, self.job.signature)
        run = self._loaded(model) if checks or earlier else last.run
        matches = self.finder.check.matches(run, size_range)
        if isinstance(error := run(self.job.example), str):
            raise VariantError(f"{exporter}: onnxruntime cannot run its file: {error}")
        return Export(
            exporter,
            model,
            size_range,
            matches,
            cover.complete and not last.graph.meta.get("needs_a_selection"),
        )


def export(job: BuildJob, path: Path) -> Built:
    assert job.module is not None
    if job.opset > (newest := versions.newest_opset()):
        raise InputError(f"--opset {job.opset} is too new: this onnxruntime takes up to {newest}")
    network = shared_network(job.module)
    if any(hasattr(part, "fake_quant_enabled") for part in network.module.modules()):
        raise VariantError(FAKE_QUANTIZED)
    exporter, made = _Exporter(network, job), []
    for each in exporter.attempts():
        made.append(each)
        if each.matches and each.complete:
            break
    if not made:
        raise VariantError(f"the ONNX export failed: {'; '.join(exporter.causes)}")
    best = max(made, key=lambda each: (each.matches, each.matches and each.complete))
    save(best.model, path)
    shutil.rmtree(exporter.folder, ignore_errors=True)
    return Built({"exporter": best.exporter, "opset": job.opset}, size_range=best.size_range)
