"""A checkpoint is named after what it was trained on, so other data never overwrites it."""

from dataclasses import replace
from pathlib import Path

from harness import progress
from harness.errors import InputError
from harness.job.job import Job
from harness.measure import machine
from harness.records.training import Training
from harness.storage import value_hash


def needs_checkpoint(job: Job) -> bool:
    return job.model.builtin is not None and job.options.weights is None


def use_checkpoint(job: Job, staging: Path) -> None:
    """Load the checkpoint for the job's data, which is first trained into `staging` if there is none."""
    builtin, splits = job.model.builtin, job.splits
    assert builtin is not None
    if not len(splits.train):
        raise InputError(f"{job.model.label} has to be trained first: give --data, or --weights")
    for split in (splits.train, splits.test):
        if split.labels is None:
            raise InputError(f"{split.samples.source} has no labels, which training needs")
    recipe = replace(builtin.recipe, epochs=job.options.epochs or builtin.recipe.epochs)
    key = value_hash(splits.train.hash, splits.validation.hash, job.options.seed, vars(recipe), builtin.build)
    job.checkpoint = f"checkpoint-{key[:12]}.pt"
    path = job.exports.path / job.checkpoint
    if not path.exists():
        path = staging / job.checkpoint
        progress.step(
            f"Training {job.model.label} on {len(splits.train):,} samples of {splits.summary.source}"
        )
        job.worker.call(
            "harness.training.loop:fit", job.model.module, splits, recipe, machine.usable_cores(), path
        )
    job.use_weights(path)


def use_stored_checkpoint(job: Job) -> bool:
    """Load the checkpoint that the manifest names, if there is one."""
    stored = job.manifest
    if not needs_checkpoint(job) or not stored or not stored.checkpoint or stored.model != job.model.label:
        return False
    job.use_weights(job.exports.path / stored.checkpoint)
    return True


def score_checkpoint(job: Job) -> Training:
    builtin = job.model.builtin
    assert builtin is not None and job.checkpoint is not None
    scores = job.worker.call(
        "harness.training.loop:score",
        job.model.module,
        job.splits.test,
        len(builtin.classes),
        builtin.recipe.batch,
    )
    checkpoint = job.options.exports / job.model.name / job.checkpoint
    return Training(
        model=job.model.label, seed=job.options.seed, checkpoint=checkpoint, data=job.splits.summary, **scores
    )
