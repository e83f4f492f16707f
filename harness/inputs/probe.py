"""Finds by trial which reading of the data a model takes, and which of its sizes are free."""

from collections.abc import Sequence

import numpy as np

from harness.core import Arrays, InputError, VariantError, limits
from harness.core.conditions import BATCH
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.random_inputs import SEQUENCE_LENGTH
from harness.inputs.data.samples import Samples
from harness.inputs.output_kinds import check_labels, find_kinds
from harness.inputs.stages import Model, Workspace
from harness.records import Signature, Tensor
from harness.runtimes import held
from harness.tasks.padding import resized

FREE_BATCHES = (2, 3)
LIKELY_FIXED_BATCHES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 50, 64, 100, 128, 256)
TRIAL_BYTES = 2**26
SIZE_STEP = 32  # most networks halve an image five times

Shapes = dict[str, list[int]]


def _rows(samples: Samples, count: int) -> Arrays:
    return samples.read(np.arange(count) % len(samples))


def _form(samples: Samples) -> str:
    return ", ".join(f"{name} {a.dtype}{list(a.shape[1:])}" for name, a in _rows(samples, 1).items())


def _shapes(feed: Arrays) -> Shapes:
    return {name: list(array.shape[1:]) for name, array in feed.items()}


class Probe:
    """Runs the reference in the main worker."""

    def __init__(self, workspace: Workspace, model: Model) -> None:
        self.worker = workspace.workers.main
        try:
            self.worker.call(held.load_unless_held, *model.reference, workspace.reference_threads)
        except VariantError as error:
            raise InputError(f"{model.label} cannot be loaded: {error}") from None
        self.inputs = ModelInputs(model.facts, model.options, workspace.scratch)
        self.fixed_batch = model.facts.fixed_batch
        self.last_error = ""
        self._proven: set[str] = set()  # `predict` may be given thousands of files of one form

    def run(self, feed: Arrays) -> Arrays | None:
        try:
            return self.worker.call(held.run, [feed]).outputs[0]
        except VariantError as error:
            if not self.worker.alive:
                raise InputError(f"the model {error}") from None
            self.last_error = str(error)
            return None

    def choose(self, readings: Sequence[Samples]) -> Samples:
        """The first reading on which the model runs."""
        for reading in readings:
            sizes = [self.fixed_batch] if self.fixed_batch else FREE_BATCHES
            form = _form(reading)
            if form in self._proven or all(self.run(_rows(reading, size)) is not None for size in sizes):
                self._proven.add(form)
                return reading
            if reading is readings[0]:
                first_error = self.last_error
        if not self.fixed_batch:
            for reading in readings:
                if size := self._only_batch_size(reading):
                    self.fixed_batch = size
                    return reading
        first = readings[0]
        message = f"the model does not run on {first.source} (samples of {_form(first)}): {first_error}"
        raise InputError(message)

    def _only_batch_size(self, reading: Samples) -> int | None:
        sample_bytes = sum(array.nbytes for array in _rows(reading, 1).values())
        for size in (*(self.inputs.options.batch or ()), *LIKELY_FIXED_BATCHES):
            outputs = self.run(_rows(reading, size)) if size * sample_bytes <= TRIAL_BYTES else None
            # Wrong shapes can run at some batch size by luck, but not with an answer for each sample.
            if outputs and any(output.shape[:1] == (size,) for output in outputs.values()):
                return size
        return None

    def signature(self, samples: Samples, inputs: ModelInputs) -> Signature:
        feed = _rows(samples, self.fixed_batch or FREE_BATCHES[0])
        outputs = self.run(feed)
        if not outputs:
            raise InputError("the model returns no tensor")
        again = self.run(feed) or {}
        if not all(np.allclose(again[n], outputs[n], 1e-4, 1e-5, equal_nan=True) for n in outputs):
            raise InputError(
                "the model gives different outputs for the same input, so parity cannot be checked. "
                "Is dropout or noise active in eval mode, or was it saved in training mode?"
            )
        free = self._free_sizes(feed)
        timed = self._timed_shapes(feed, free)
        if self.run(resized(feed, timed)) is None:
            raise InputError(f"the model does not run at the size to be timed, {timed}: {self.last_error}")
        other, other_outputs = self._other_shapes(feed, free, timed)
        larger = None if self.fixed_batch else self.run(_rows(samples, FREE_BATCHES[1]))
        return Signature(
            inputs=[
                self._input(name, array.dtype.name, timed[name], free[name] if other else {})
                for name, array in feed.items()
            ],
            outputs=[_output(name, outputs, larger, other_outputs) for name in outputs],
            output_kinds=find_kinds(outputs, samples, inputs),
            fixed_batch=self.fixed_batch,
            timed_shapes=timed,
            other_shapes=other,
        )

    def _input(self, name: str, dtype: str, sizes: list[int], free: dict[int, str]) -> Tensor:
        sample = [free.get(axis, size) for axis, size in enumerate(sizes)]
        return Tensor(name=name, dtype=dtype, shape=[self.fixed_batch or BATCH, *sample])

    def _free_sizes(self, feed: Arrays) -> dict[str, dict[int, str]]:
        """For each input, the names of the sample axes that are meant to be free."""
        options, declared = self.inputs.options, {spec.name: spec.shape for spec in self.inputs.facts.inputs}
        tokens = next((a.shape[1] for a in feed.values() if a.ndim == 2 and a.dtype.kind == "i"), None)
        if tokens is None and options.sequence_length:
            tokens = next((array.shape[1] for array in feed.values() if array.ndim > 1), None)
        free: dict[str, dict[int, str]] = {}
        for name, array in feed.items():
            if (shape := declared.get(name)) is not None:
                free[name] = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
            elif options.free_size and array.ndim == 4:
                free[name] = {1: "height", 2: "width"}
            else:
                free[name] = {0: "sequence"} if array.shape[1:2] == (tokens,) else {}
        return free

    def _timed_shapes(self, feed: Arrays, free: dict[str, dict[int, str]]) -> Shapes:
        shapes = _shapes(feed)
        length = self.inputs.options.sequence_length
        sequences = [name for name in feed if list(free[name]) == [0]]
        if length and not sequences and not any(shape[:1] == [length] for shape in shapes.values()):
            raise InputError("--sequence-length was given, but no input of the model has a free length")
        for name in sequences:
            shapes[name][0] = length or (SEQUENCE_LENGTH if self.inputs.facts.takes_text else shapes[name][0])
        size = sum(np.prod(shapes[name], dtype=float) * array.itemsize for name, array in feed.items())
        limits.refuse_past(limits.BATCH_BYTES // 8, int(size), "one sample")
        return shapes

    def _other_shapes(
        self, feed: Arrays, free: dict[str, dict[int, str]], timed: Shapes
    ) -> tuple[Shapes | None, Arrays | None]:
        if not any(free.values()):
            return None, None
        for change in (-3, SIZE_STEP):
            other = {name: list(shape) for name, shape in timed.items()}
            for name, shape in other.items():
                for axis in free[name]:
                    shape[axis] = max(2, shape[axis] + change)
            if other != timed and (outputs := self.run(resized(feed, other))):
                return other, outputs
        if self.inputs.options.free_size:
            raise InputError(f"--free-size: the model takes only one image size: {self.last_error}")
        return None, None

    def check_labels(self, samples: Samples, signature: Signature) -> None:
        outputs = self.run(_rows(samples, self.fixed_batch or FREE_BATCHES[0])) or {}
        logits = [outputs[name] for name, kind in signature.output_kinds.items() if kind == "logits"]
        check_labels(logits, samples, self.inputs)


def _output(name: str, outputs: Arrays, larger: Arrays | None, resized_outputs: Arrays | None) -> Tensor:
    shape: list[int | str] = list(outputs[name].shape)
    for other, free_name in ((resized_outputs, "free"), (larger, BATCH)):
        if other and name in other and other[name].ndim == len(shape):
            for axis, size in enumerate(other[name].shape):
                shape[axis] = free_name if size != outputs[name].shape[axis] else shape[axis]
    return Tensor(name=name, dtype=outputs[name].dtype.name, shape=shape)
