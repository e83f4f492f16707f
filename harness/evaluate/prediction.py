"""From samples to classes and probabilities, on the variant that a worker holds."""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from harness.core import Array, Arrays, Budget, InputError, VariantError, progress
from harness.core.workers.process import Worker
from harness.inputs.data.samples import Samples, Split
from harness.records import Prediction, Signature
from harness.runtimes import held
from harness.runtimes.base import match_names
from harness.tasks.logits import choose_logits, classes_last

BATCH = Budget(2**22, 1, 256)  # bytes


def _logits(outputs: Arrays, count: int, signature: Signature) -> Array:
    """A row for each sample. A lone logit becomes two, with zero as the other."""

    def is_a_row_each(array: Array) -> bool:
        has_one_axis = array.size == count * max(array.shape[1:], default=1)
        return array.dtype.kind == "f" and array.shape[:1] == (count,) and has_one_axis

    fitting = {name: 0 for name, array in outputs.items() if is_a_row_each(array)}
    if not (chosen := choose_logits(fitting, signature.output_kinds)):
        shapes = ", ".join(f"{name} {list(array.shape[1:])}" for name, array in outputs.items())
        message = f"predict needs one row of class logits for each sample, but the model gives {shapes}"
        raise InputError(message)
    logits = outputs[chosen].reshape(count, -1)
    return classes_last(logits.astype(np.float64), None)[:, 0]


def predictions(
    worker: Worker, samples: Samples, signature: Signature, classes: list[str] | None
) -> Iterator[Prediction]:
    samples.identities()  # refuses a bad sample by name
    split, fixed = Split(samples, np.arange(len(samples))), signature.fixed_batch
    row = 0
    for batch in split.batches(fixed or BATCH.count(split.sample_bytes), full=bool(fixed)):
        progress.tick(f"Predicting {samples.place(row)}")
        try:
            (outputs,) = worker.call(held.run, [batch.feed]).outputs
            outputs = match_names(outputs, list(signature.output_kinds), "outputs")
        except VariantError as error:
            raise InputError(f"the model fails on {samples.place(row)}: {error}") from None
        logits = _logits(batch.own_rows(outputs), batch.count, signature)
        if classes and len(classes) != logits.shape[1]:
            message = f"there are {len(classes)} class names for {logits.shape[1]} logits; give --classes"
            raise InputError(message)
        for probabilities in softmax(logits, axis=1):
            if not np.isfinite(probabilities).all():
                raise InputError(f"the model gives NaN for {samples.place(row)}")
            index = int(probabilities.argmax())
            label, shares = classes[index] if classes else str(index), probabilities.tolist()
            yield Prediction(input=samples.place(row), index=index, label=label, probabilities=shares)
            row += 1
