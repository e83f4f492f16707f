"""Loads a model, and reads what is known of it before it sees data."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core import InputError, VariantError, limits
from harness.core.options import Options
from harness.core.workers.process import Worker, WorkerModule
from harness.inputs.sources import processors
from harness.inputs.sources.facts import Facts, InputSpec, NamedModel
from harness.inputs.stages import Model, Workspace

if TYPE_CHECKING:
    from harness.graph import versions
    from harness.inputs.sources import module_facts, onnx_facts
else:
    versions = WorkerModule("harness.graph.versions")
    module_facts = WorkerModule("harness.inputs.sources.module_facts")
    onnx_facts = WorkerModule("harness.inputs.sources.onnx_facts")


def _module_facts(worker: Worker, model: NamedModel) -> Facts:
    assert model.module is not None
    reply, from_hub = worker.submit(module_facts.read_facts, model.module), model.module.form == "hub"
    if from_hub:
        processors.import_ahead()
    facts = reply.wait(limits.SECONDS if from_hub else None)  # it may be downloading
    if builtin := model.builtin:
        facts.inputs = [InputSpec(facts.inputs[0].name, "float32", builtin.input_shape)]
        facts.classes = list(builtin.classes)
        facts.normalize, facts.value_range = builtin.normalize, builtin.value_range
    return facts


def load_model(workspace: Workspace, model: NamedModel, options: Options) -> Model:
    worker, runnable = workspace.workers.main, None
    try:
        if model.onnx:
            facts = worker.call(onnx_facts.read_facts, model.onnx)
            runnable = worker.call(versions.runnable, model.onnx, workspace.scratch / "converted.onnx")
        else:
            facts = _module_facts(worker, model)
    except VariantError as error:
        raise InputError(f"{model.label} cannot be loaded: {error}") from None
    limits.refuse_past(limits.MODEL_BYTES, facts.weight_bytes, model.label)
    return Model(**vars(model), options=options, facts=facts, runnable=runnable)


def with_checkpoint(workspace: Workspace, model: Model, path: Path) -> Model:
    assert model.module is not None
    model = replace(model, module=replace(model.module, weights=path), checkpoint=path.name)
    return replace(model, facts=_module_facts(workspace.workers.main, model))
