"""`predict`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from harness.commands.export import export_first
from harness.commands.keywords import PredictKeywords, parse_options
from harness.commands.opening import open_model
from harness.core import InputError, machine
from harness.evaluate.prediction import Predictor
from harness.evaluate.processes import Loadable
from harness.inputs.data.read import is_path, readings_to_predict
from harness.inputs.model_data import following
from harness.inputs.ownership import owning_exports
from harness.inputs.probe import Probe
from harness.inputs.settings import to_settings
from harness.inputs.signature import SignatureFinder
from harness.inputs.stages import Model, Workspace
from harness.inputs.task_choice import TaskFinder
from harness.inputs.training.checkpoints import needs_checkpoint, with_stored_checkpoint
from harness.records import Manifest, Predictions, TaskSpec
from harness.runtimes import held
from harness.tasks.registry import task_of

DECIDE_THE_TASK = ("task", "output_kind", "classes", "processor")


def predict(model: Any, *inputs: Any, **options: Unpack[PredictKeywords]) -> Predictions:
    """The task's answer for images, rows, text or sound, on any variant."""
    parsed = parse_options("predict", options)
    if len(inputs) == 1 and isinstance(inputs[0], list) and all(map(is_path, inputs[0])):
        inputs = tuple(inputs[0])
    if not inputs:
        raise InputError("predict needs at least one input")
    as_it_is = parsed.variant is None and parsed.data is None
    forget = ("data", "test_data") if as_it_is else ()
    with open_model(model, parsed, read_only=as_it_is, forget=forget) as (workspace, loaded):
        name, loadable = parsed.variant or loaded.baseline.name, None
        if parsed.data is None:
            loaded = with_stored_checkpoint(workspace, loaded)
        untrained = needs_checkpoint(loaded) and not loaded.checkpoint
        if untrained and not loaded.has_data:
            message = f"{loaded.label} has not been trained; run `train` with --data, or give --weights"
            raise InputError(message)
        if untrained or parsed.data is not None or name != loaded.baseline.name:
            loaded, loadable = _export(workspace, loaded, name)
        own_options = loaded.options.changed(encoding=parsed.encoding)  # that of --data need not be theirs
        return _predict(workspace, replace(loaded, options=own_options), loadable, name, inputs)


def _export(workspace: Workspace, model: Model, name: str) -> tuple[Model, Loadable]:
    with owning_exports(workspace, model, model.options):
        exported = export_first(workspace, model, [name])
    files = [result for result in exported.shown if result.name == name]
    result = min(files, key=lambda file: (file.status != "ok", file.batch))
    if result.status != "ok":
        raise InputError(f"{name} is {result.status}: {result.reason}")
    return exported.model, exported.loadable(result)


def _predict(
    workspace: Workspace, model: Model, loadable: Loadable | None, name: str, given: Sequence[Any]
) -> Predictions:
    """On the reference, where there is nothing else to load."""
    probe, manifest = Probe(workspace, model), workspace.manifest()
    inputs, task = replace(probe.inputs, predicting=True), None
    if manifest and manifest.data and manifest.settings.get("model") == model.identity:
        inputs = following(inputs, manifest.data.classes, manifest.data.columns, manifest.data.preprocessing)
        task = _stored_task(manifest, model)
    inputs = replace(inputs, known_task=task.name if task else None)
    sources = [probe.choose(readings_to_predict(each, inputs)) for each in given]
    finder = SignatureFinder(probe, max(sources, key=len))
    signature = finder.find(for_export=False)
    task = task or TaskFinder(finder, signature, inputs).find(("classify", "the default")).task
    assert task is not None
    if loadable:
        probe.worker.call(held.load, loadable.variant.loader, loadable.target, machine.usable_cores())
    predictor = Predictor(probe.worker, signature, task_of(task))
    rows = [row for samples in sources for row in predictor.predictions(samples)]
    classes = None if task.name == "transcribe" else task.classes
    return Predictions(model=model.label, variant=name, task=task.name, classes=classes, predictions=rows)


def _stored_task(manifest: Manifest, model: Model) -> TaskSpec | None:
    """That which the export found with the data's help, unless the model or an option has changed since."""
    now = to_settings(model, model.options)
    is_same = all(manifest.settings.get(name) == now.get(name) for name in DECIDE_THE_TASK)
    if (
        is_same
        and manifest.signature
        and manifest.hashes
        and manifest.hashes.source == model.facts.fingerprint
    ):
        return manifest.signature.task
    return None
