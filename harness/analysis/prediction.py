"""From samples to classes and probabilities, on the variant that the job's worker holds."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from harness import progress
from harness.arrays import Array, Arrays
from harness.budget import Budget
from harness.data.samples import Samples, Split
from harness.errors import InputError, VariantError
from harness.job.job import Job
from harness.parity.classes import classes_last
from harness.records.predictions import Prediction
from harness.runtimes.base import match_names

BATCH = Budget(2**22, 1, 256)  # bytes


def _logits(outputs: Arrays, count: int) -> Array:
    """A row for each sample. A lone logit becomes two, with zero as the other."""
    fitting = [
        name
        for name, array in outputs.items()
        if array.dtype.kind == "f"
        and array.shape[:1] == (count,)
        and array.size == count * max(array.shape[1:], default=1)
        and name != "pooler_output"
    ]
    if not fitting:
        shapes = ", ".join(f"{name} {list(array.shape[1:])}" for name, array in outputs.items())
        raise InputError(
            f"predict needs one row of class logits for each sample, but the model gives {shapes}"
        )
    logits = outputs[max(fitting, key=lambda name: "logit" in name.lower())].reshape(count, -1)
    return classes_last(logits.astype(np.float64), None)[:, 0]


def predictions(job: Job, samples: Samples, output_names: list[str]) -> Iterator[Prediction]:
    samples.identities()  # refuses a bad sample by name
    split, fixed, classes = (
        Split(samples, np.arange(len(samples))),
        job.probe.fixed_batch,
        job.probe.needs.classes,
    )
    row = 0
    for batch in split.batches(fixed or BATCH.count(split.sample_bytes), full=bool(fixed)):
        progress.tick(f"Predicting {samples.place(row)}")
        try:
            (outputs,), _ = job.worker.call("harness.measure.bench:run", [batch.feed])
            outputs = match_names(outputs, output_names, "outputs")
        except VariantError as error:
            raise InputError(f"the model fails on {samples.place(row)}: {error}") from None
        logits = _logits(batch.own_rows(outputs), batch.count)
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
