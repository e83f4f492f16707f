"""Loads a model, and reads what is known of it before it sees data."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core import InputError, VariantError, limits
from harness.core.options import Options
from harness.core.workers.process import Worker, WorkerModule
from harness.inputs.sources.facts import Facts, InputSpec, NamedModel
from harness.inputs.stages import Model, Workspace
from harness.runtimes.torch.loading.by_name import hub_place

if TYPE_CHECKING:
    from harness.graph import versions
    from harness.inputs.sources import module_facts, onnx_facts, processors
else:
    versions = WorkerModule("harness.graph.versions")
    module_facts = WorkerModule("harness.inputs.sources.module_facts")
    onnx_facts = WorkerModule("harness.inputs.sources.onnx_facts")
    processors = WorkerModule("harness.inputs.sources.processors")


@contextmanager
def loading(model: NamedModel) -> Iterator[None]:
    try:
        yield
    except VariantError as error:
        raise InputError(f"{model.label} cannot be loaded: {error}") from None


def _module_facts(worker: Worker, model: NamedModel, options: Options) -> Facts:
    assert model.module is not None
    reply = worker.submit(module_facts.read_facts, model.module, options.prompt)
    facts = reply.wait(limits.SECONDS if model.module.form == "hub" else None)  # it may be downloading
    if builtin := model.builtin:
        facts.inputs = [InputSpec(facts.inputs[0].name, "float32", builtin.input_shape)]
        facts.task, facts.activation, facts.classes = "classify", "softmax", list(builtin.classes)
        facts.normalize, facts.value_range, facts.ink = builtin.normalize, builtin.value_range, builtin.ink
        facts.takes_containers = False
    return facts


def _facts(worker: Worker, model: NamedModel, options: Options) -> Facts:
    facts = (
        worker.call(onnx_facts.read_facts, model.onnx)
        if model.onnx
        else _module_facts(worker, model, options)
    )
    if options.processor:
        found = facts.processors = worker.call(
            processors.read_processors, hub_place(options.processor), options.prompt
        )
        if not (found.text or found.audio or found.takes_pictures):
            raise InputError(
                found.problem or f"hf:{found.place} has no tokenizer, image processor or audio processor"
            )
        facts.takes_text |= bool(found.text and not found.takes_pictures)
    if options.prompt and not facts.takes_text:
        raise InputError("--prompt is for a model that takes text")
    return facts


def load_model(workspace: Workspace, model: NamedModel, options: Options) -> Model:
    worker = workspace.workers.main
    with loading(model):
        facts = _facts(worker, model, options)
        runnable = model.onnx and worker.call(
            versions.runnable, model.onnx, workspace.scratch / "converted.onnx"
        )
    limits.refuse_past(limits.MODEL_BYTES, facts.weight_bytes, model.label)
    return Model(**vars(model), options=options, facts=facts, runnable=runnable)


def with_checkpoint(workspace: Workspace, model: Model, path: Path) -> Model:
    assert model.module is not None
    model = replace(model, module=replace(model.module, weights=path), checkpoint=path.name)
    with loading(model):
        return replace(model, facts=_facts(workspace.workers.main, model, model.options))
