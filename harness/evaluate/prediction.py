"""From samples to the task's answers, on the variant that a worker holds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.core import Budget, InputError, VariantError, progress
from harness.core.batch_axes import as_rows, as_taken
from harness.core.workers.process import Worker
from harness.inputs.data.arrays import ArraySamples
from harness.inputs.data.samples import Samples, Split
from harness.inputs.data.text import TextSamples
from harness.records import Prediction, Signature
from harness.runtimes import held
from harness.runtimes.base import match_names
from harness.tasks.base import Batch, Task
from harness.tasks.preprocessing.text import Tokens

BATCH = Budget(2**22, 1, 256)  # bytes
MOST_PADDED_TOGETHER = 16


@dataclass(frozen=True)
class Predictor:
    worker: Worker
    signature: Signature
    task: Task

    def _answers(self, batch: Batch) -> list[Prediction]:
        signature, count = self.signature, batch.count
        try:
            (outputs,) = self.worker.call(held.run, [batch.feed]).outputs
            outputs = match_names(outputs, list(signature.output_kinds), "outputs")
        except VariantError as error:
            raise InputError(f"the model fails on {batch.places[0]}: {error}") from None
        outputs = signature.output_rows(outputs, signature.batch_size(batch.feed), count)
        for array in (outputs[name] for name in self.task.spec.outputs):
            if array.dtype.kind == "f" and (bad := np.argwhere(np.isnan(array))).size:
                raise InputError(f"the model gives NaN for {batch.places[min(bad[0][0], count - 1)]}")
        rows = {name: array[:count] for name, array in as_rows(batch.feed, signature.batch_axes).items()}
        return self.task.predictions(outputs, Batch(rows, None, count, batch.origins))

    def _in_later_windows(self, samples: TextSamples, origin: Tokens, place: str) -> Iterator[Prediction]:
        size = self.signature.fixed_batch or 1
        for window in origin.encoding.overflowing:
            rows, origins = samples.steps.padded([origin.sample] * size, [window] * size)
            yield from self._answers(
                Batch(as_taken(rows, samples.batch_axes), None, 1, origins[:1], None, [place])
            )

    def _batch_size(self, split: Split) -> int:
        size = BATCH.count(max(split.sample_bytes, self.signature.output_bytes))
        if split.samples.ragged_axes:
            size = 1 if self.signature.padding_matters else min(size, MOST_PADDED_TOGETHER)
        return self.signature.fixed_batch or size

    def predictions(self, samples: Samples) -> Iterator[Prediction]:
        if isinstance(samples, ArraySamples):
            samples.identities()  # refuses a bad sample by name
        split = Split(samples, np.arange(len(samples)))
        for batch in split.batches(self._batch_size(split), full=bool(self.signature.fixed_batch)):
            progress.tick(f"Predicting {batch.places[0]}")
            for row, answer in enumerate(self._answers(batch)):
                place = batch.places[row]
                if (
                    isinstance(samples, TextSamples)
                    and batch.origins
                    and batch.origins[row].encoding.overflowing
                ):
                    if self.task.reads_windows:
                        answers = [answer, *self._in_later_windows(samples, batch.origins[row], place)]
                        answer = max(answers, key=lambda each: each.score or 0)
                    else:
                        answer.truncated = True
                answer.input = place
                yield answer
