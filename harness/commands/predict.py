"""`predict`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from harness.arrays import Array
from harness.commands.export import export_first
from harness.data import arrays, images, read, tables, text
from harness.data.needs import Needs
from harness.data.samples import Samples, Split
from harness.errors import InputError, VariantError
from harness.exporting.pipeline import baseline_name
from harness.job.job import Job, open_job
from harness.measure import machine
from harness.options import parse_options
from harness.records.predictions import Prediction, Predictions
from harness.runtimes.base import match_names
from harness.training.checkpoints import use_stored_checkpoint

BATCH_BYTES, LARGEST_BATCH = 2**22, 64


def predict(model: Any, *inputs: Any, **options: Any) -> Predictions:
    """The class and softmax probabilities for images, rows or text, on any variant."""
    parsed = parse_options("predict", options)
    if len(inputs) == 1 and isinstance(inputs[0], list) and all(map(read.is_path, inputs[0])):
        inputs = tuple(inputs[0])
    if not inputs:
        raise InputError("predict needs at least one input")
    with open_job(model, parsed, read_only=parsed.variant is None and parsed.data is None) as job:
        name = job.options.variant or baseline_name(job)
        untrained = (
            job.model.builtin and not job.options.weights and (parsed.data or not use_stored_checkpoint(job))
        )
        if untrained and not job.has_data:
            raise InputError(
                f"{job.model.label} has not been trained; run `train` with --data, or give --weights"
            )
        stored = (
            job.manifest.data
            if job.manifest and job.manifest.settings.get("model") == job.model.identity
            else None
        )
        classes, contender = stored.classes if stored else None, None
        if untrained or parsed.data is not None or name != baseline_name(job):
            job.lock()
            exported = export_first(job, [name])
            result = min(
                (r for r in exported.shown if r.name == name), key=lambda r: (r.status != "ok", r.batch)
            )
            if result.status != "ok":
                raise InputError(f"{name} is {result.status}: {result.reason}")
            classes, contender = job.splits.summary.classes, exported.contender(result)
            job.load_model()
        needs = job.probe.needs
        needs.known_classes = classes
        sources = [job.probe.choose(_readings(given, needs)) for given in inputs]
        signature = job.probe.signature(sources[0])
        if contender:
            job.worker.call(
                "harness.measure.bench:load", contender.loader, contender.target, machine.usable_cores()
            )
        rows = [
            row
            for samples in sources
            for row in _predict(job, samples, list(signature.output_kinds), needs.classes)
        ]
        return Predictions(model=job.model.label, variant=name, classes=needs.classes, predictions=rows)


def _readings(given: Any, needs: Needs) -> list[Samples]:
    """Beside all that --data takes: one sample alone, and a sentence or a row typed in place."""
    if read.is_path(given) and os.path.isdir(given):  # noqa: PTH112 - Path raises on long text
        if files := list(images.find_images(Path(given))):  # in class folders or not
            return list(images.read_files(files, str(given), needs))
    elif isinstance(given, str) and not os.path.exists(given):  # noqa: PTH110
        if needs.facts.takes_text and not given.lower().endswith((".txt", ".csv", ".tsv", ".npz")):
            return [text.from_texts([given], [1], given, needs)]
        if "," in given:
            return tables.read_table(given, "the typed row", needs)
    elif hasattr(given, "shape") and tuple(given.shape) == needs.only_input("an array").fixed_shape:
        return arrays.read_arrays({"": np.asarray(given)[None]}, read.IN_MEMORY, needs)
    return read.readings(given, needs)


def _logits(outputs: dict[str, Array], count: int) -> Array:
    fitting = {
        name: a
        for name, a in outputs.items()
        if a.dtype.kind == "f" and a.size == count * max(a.shape[1:] or a.shape)
    }
    fitting |= {name: a for name, a in outputs.items() if a.shape == (count,)}
    fitting.pop("pooler_output", None)
    if not fitting:
        shapes = ", ".join(f"{name} {list(array.shape[1:])}" for name, array in outputs.items())
        raise InputError(
            f"predict needs one row of class logits for each sample, but the model gives {shapes}"
        )
    logits = fitting[max(fitting, key=lambda name: "logit" in name.lower())].reshape(count, -1)
    return np.column_stack([np.zeros(count), logits]) if logits.shape[1] == 1 else logits


def _predict(job: Job, samples: Samples, names: list[str], classes: list[str] | None) -> Iterator[Prediction]:
    samples.identities()  # refuses a bad sample by name
    split, fixed = Split(samples, np.arange(len(samples))), job.probe.fixed_batch
    size, row = fixed or max(1, min(LARGEST_BATCH, BATCH_BYTES // split.sample_bytes)), 0
    for batch in split.batches(size, full=bool(fixed)):
        try:
            outputs = match_names(
                job.worker.call("harness.measure.bench:run", [batch.feed])[0][0], names, "outputs"
            )
        except VariantError as error:
            raise InputError(f"the model fails on {samples.place(row)}: {error}") from None
        logits = _logits(batch.own_rows(outputs), batch.count).astype(np.float64)
        if classes and len(classes) != logits.shape[1]:
            raise InputError(
                f"there are {len(classes)} class names for {logits.shape[1]} logits; give --classes"
            )
        for probabilities in softmax(logits, axis=1):
            if not np.isfinite(probabilities).all():
                raise InputError(f"the model gives NaN for {samples.place(row)}")
            index = int(probabilities.argmax())
            yield Prediction(
                input=samples.place(row),
                index=index,
                label=classes[index] if classes else str(index),
                probabilities=probabilities.tolist(),
            )
            row += 1
