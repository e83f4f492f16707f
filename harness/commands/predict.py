"""`predict`."""

from typing import Any

from harness.analysis.prediction import predictions
from harness.commands.export import export_first
from harness.data.read import is_path, readings_to_predict
from harness.errors import InputError
from harness.exporting.selection import baseline_name
from harness.job.job import Job, open_job
from harness.measure import machine
from harness.measure.lanes import Contender
from harness.options import parse_options
from harness.records.predictions import Predictions
from harness.training.checkpoints import needs_checkpoint, use_stored_checkpoint


def predict(model: Any, *inputs: Any, **options: Any) -> Predictions:
    """The class and softmax probabilities for images, rows or text, on any variant."""
    parsed = parse_options("predict", options)
    if len(inputs) == 1 and isinstance(inputs[0], list) and all(map(is_path, inputs[0])):
        inputs = tuple(inputs[0])
    if not inputs:
        raise InputError("predict needs at least one input")
    as_it_is = parsed.variant is None and parsed.data is None
    with open_job(model, parsed, read_only=as_it_is, forget=("data", "test_data") * as_it_is) as job:
        name = job.options.variant or baseline_name(job)
        untrained = needs_checkpoint(job) and (parsed.data is not None or not use_stored_checkpoint(job))
        if untrained and not job.has_data:
            raise InputError(
                f"{job.model.label} has not been trained; run `train` with --data, or give --weights"
            )
        needs_export = untrained or parsed.data is not None or name != baseline_name(job)
        contender = _export(job, name) if needs_export else None
        needs, manifest = job.probe.needs, job.manifest
        if manifest and manifest.data and manifest.settings.get("model") == job.model.identity:
            needs.known_classes = manifest.data.classes
        sources = [job.probe.choose(readings_to_predict(given, needs)) for given in inputs]
        output_names = list(job.probe.signature(sources[0]).output_kinds)
        if contender:
            job.hold(contender.loader, contender.target, machine.usable_cores())
        rows = [row for samples in sources for row in predictions(job, samples, output_names)]
        return Predictions(model=job.model.label, variant=name, classes=needs.classes, predictions=rows)


def _export(job: Job, name: str) -> Contender:
    job.lock()
    exported = export_first(job, [name])
    files = [result for result in exported.shown if result.name == name]
    result = min(files, key=lambda file: (file.status != "ok", file.batch))
    if result.status != "ok":
        raise InputError(f"{name} is {result.status}: {result.reason}")
    job.start_again()
    return exported.contender(result)
