"""`inspect`."""

from typing import Any

from harness.analysis.inspection import inspect_job
from harness.job.job import open_job
from harness.options import parse_options
from harness.records.model import Inspection
from harness.training.checkpoints import use_stored_checkpoint


def inspect(model: Any = None, **options: Any) -> Inspection:
    """The layer table: shapes, parameters, MACs, bytes and warnings. Nothing is trained or written."""
    with open_job(model, parse_options("inspect", options), read_only=True) as job:
        trained = use_stored_checkpoint(job) or not job.model.builtin or job.options.weights is not None
        if not trained and job.options.data is None:
            job.use_embedded_data = False  # untrained weights say nothing about data
        job.read_data()
        return inspect_job(job, with_data=job.has_data)
