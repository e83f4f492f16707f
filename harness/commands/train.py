"""`train`."""

from typing import Any

from harness.errors import InputError
from harness.exporting.publishing import publish
from harness.job.job import open_job
from harness.job.settings import to_settings
from harness.options import parse_options
from harness.records.manifest import Manifest
from harness.records.training import Training
from harness.rendering.pages import write_training
from harness.sources.builtin import DEFAULT, builtin_names, find_builtin
from harness.training.checkpoints import score_checkpoint, use_checkpoint


def train(model: str | None = None, **options: Any) -> Training:
    """Train a built-in model; write its checkpoint, metrics, learning curve and confusion matrix."""
    parsed = parse_options("train", options)
    if not isinstance(model, str | None) or not find_builtin(model or DEFAULT):
        raise InputError(
            f"train takes a built-in model ({', '.join(builtin_names())}), not {str(model)[:80]}"
        )
    with open_job(model, parsed, forget=("weights",)) as job:
        if not job.has_data:
            raise InputError(f"{job.model.label} has no data of its own; give --data")
        job.read_data()
        with job.exports.staging() as staging:
            use_checkpoint(job, staging)
            training, old = score_checkpoint(job), job.manifest
            settings = to_settings(job.model, job.options)
            manifest = Manifest(model=job.model.label, checkpoint=job.checkpoint, data=job.splits.summary)
            if old and old.checkpoint == job.checkpoint:  # or else what was exported is now stale
                manifest = old
            tuned = [variant.key for variant in (old.variants if old else ()) if variant.batch]
            reasons = dict.fromkeys(tuned, "it was tuned from another checkpoint")
            publish(job.exports, staging, old, manifest.model_copy(update={"settings": settings}), reasons)
        write_training(training, job.reports)
        return training
