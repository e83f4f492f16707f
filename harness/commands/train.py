"""`train`."""

from typing import Unpack

from harness.commands.keywords import TrainKeywords, parse_options
from harness.commands.opening import open_model
from harness.core import InputError
from harness.inputs.model_data import read_data
from harness.inputs.settings import to_settings
from harness.inputs.training.checkpoints import score_checkpoint, trained
from harness.optimize.exporting.publishing import publish
from harness.records import Manifest, Training
from harness.reporting.pages import write_training
from harness.runtimes.torch.loading.builtin import DEFAULT, builtin_names, find_builtin


def train(model: str | None = None, **options: Unpack[TrainKeywords]) -> Training:
    """Train a built-in model; write its checkpoint, metrics, learning curve and confusion matrix."""
    parsed = parse_options("train", options)
    if not isinstance(model, str | None) or not find_builtin(model or DEFAULT):
        message = f"train takes a built-in model ({', '.join(builtin_names())}), not {str(model)[:80]}"
        raise InputError(message)
    with open_model(model, parsed, forget=("weights",)) as (workspace, loaded):
        if not loaded.has_data:
            raise InputError(f"{loaded.label} has no data of its own; give --data")
        data, old = read_data(workspace, loaded), workspace.manifest() or Manifest(model=loaded.label)
        with workspace.exports.staging() as staging:
            loaded = trained(workspace, loaded, data, staging)
            training = score_checkpoint(workspace, loaded, data)
            manifest = Manifest(model=loaded.label, checkpoint=loaded.checkpoint, data=data.splits.summary)
            if old.checkpoint == loaded.checkpoint:  # or else what was exported is now stale
                manifest = old
            manifest = manifest.model_copy(update={"settings": to_settings(loaded, loaded.options)})
            reasons = {v.key: "it was tuned from another checkpoint" for v in old.variants if v.is_tuned}
            publish(workspace.exports, staging, old, manifest, reasons)
        write_training(training, workspace.reports)
        return training
