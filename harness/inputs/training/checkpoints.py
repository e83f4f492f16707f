"""A checkpoint is named after what it was trained on, so other data never overwrites it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core import InputError, machine, progress
from harness.core.storage import value_hash
from harness.core.workers.process import WorkerModule
from harness.inputs.model import with_checkpoint
from harness.inputs.stages import Model, ModelData, Workspace
from harness.records import Training

if TYPE_CHECKING:
    from harness.inputs.training import loop
else:
    loop = WorkerModule("harness.inputs.training.loop")


def needs_checkpoint(model: Model) -> bool:
    return model.builtin is not None and model.options.weights is None


def trained(workspace: Workspace, model: Model, data: ModelData, staging: Path) -> Model:
    """With the checkpoint for this data, which is first trained into `staging` if there is none."""
    builtin, splits, options = model.builtin, data.splits, model.options
    assert builtin is not None and model.module is not None
    if not len(splits.train):
        raise InputError(f"{model.label} has to be trained first: give --data, or --weights")
    for split in (splits.train, splits.test):
        if split.labels is None:
            raise InputError(f"{split.samples.source} has no labels, which training needs")
    recipe = replace(builtin.recipe, epochs=options.epochs or builtin.recipe.epochs)
    key = value_hash(splits.train.hash, splits.validation.hash, options.seed, vars(recipe), builtin.build)
    path = workspace.exports.path / f"checkpoint-{key[:12]}.pt"
    if not path.exists():
        path = staging / path.name
        progress.step(f"Training {model.label} on {len(splits.train):,} samples of {splits.summary.source}")
        untrained = replace(model.module, weights=None)
        workspace.workers.main.call(loop.fit, untrained, splits, recipe, machine.usable_cores(), path)
    return with_checkpoint(workspace, model, path)


def with_stored_checkpoint(workspace: Workspace, model: Model) -> Model:
    """With the one that the manifest names, if it names one."""
    stored = workspace.manifest()
    if not needs_checkpoint(model) or not stored or not stored.checkpoint or stored.model != model.label:
        return model
    return with_checkpoint(workspace, model, workspace.exports.path / stored.checkpoint)


def score_checkpoint(workspace: Workspace, model: Model, data: ModelData) -> Training:
    assert model.builtin and model.module and model.checkpoint
    classes, batch = len(model.builtin.classes), model.builtin.recipe.batch
    scores = workspace.workers.main.call(loop.score, model.module, data.splits.test, classes, batch)
    path = model.export_folder / model.checkpoint
    seed, summary = model.options.seed, data.splits.summary
    return Training(model=model.label, seed=seed, checkpoint=path, data=summary, **scores)
