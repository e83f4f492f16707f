"""`inspect`."""

from typing import Any, Unpack

from harness.commands.keywords import InspectKeywords, parse_options
from harness.commands.opening import open_model
from harness.inputs.model_data import read_data
from harness.inputs.training.checkpoints import needs_checkpoint, with_stored_checkpoint
from harness.optimize.inspecting.inspection import inspect_model
from harness.records import Inspection


def inspect(model: Any = None, **options: Unpack[InspectKeywords]) -> Inspection:
    """The layer table: shapes, parameters, MACs, bytes and warnings. Nothing is trained or written."""
    with open_model(model, parse_options("inspect", options), read_only=True) as (workspace, loaded):
        loaded = with_stored_checkpoint(workspace, loaded)
        is_trained = bool(loaded.checkpoint) or not needs_checkpoint(loaded)  # or it says nothing about data
        data = read_data(workspace, loaded, embedded=is_trained)
        return inspect_model(workspace, loaded, data, with_data=data.is_real)
