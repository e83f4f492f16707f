"""Finds by trial which reading of the data a model takes, and on which axes it takes the batch."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from harness.core import Arrays, InputError, VariantError
from harness.core.batch_axes import BatchAxes, as_taken
from harness.core.workers.process import Worker
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.random_inputs import RandomSamples
from harness.inputs.data.samples import Samples
from harness.inputs.model import loading
from harness.inputs.stages import Model, Workspace
from harness.runtimes import held

FREE_BATCHES = (2, 3)
LIKELY_FIXED_BATCHES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 50, 64, 100, 128, 256)
TRIAL_BYTES = 2**26
MOST_LAYOUTS = 48


def first_rows(samples: Samples, count: int) -> Arrays:
    return samples.read(np.arange(count) % len(samples))


def chosen_rows(rows: Arrays, chosen: Sequence[int]) -> Arrays:
    return {name: array[list(chosen)] for name, array in rows.items()}


def is_same(first: np.ndarray, second: np.ndarray, share: float = 1e-4) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    scale = np.abs(first).max(initial=0, where=np.isfinite(first))
    return np.allclose(first, second, 0, share * scale + 1e-7, equal_nan=True)


def batch_axis(two: np.ndarray, three: np.ndarray) -> int | None:
    """Of an output, from what batches of these sizes give."""
    sizes = list(zip(two.shape, three.shape, strict=False))
    changed = [axis for axis, (before, after) in enumerate(sizes) if before != after]
    return sizes.index(FREE_BATCHES) if FREE_BATCHES in sizes else next(iter(changed), None)


def _form(samples: Samples) -> str:
    def shape(name: str, array: np.ndarray) -> str:
        ragged = samples.ragged_axes.get(name, {})
        sizes = ", ".join(str(ragged.get(axis, size)) for axis, size in enumerate(array.shape[1:]))
        return f"[{sizes}]" + (" for all" if samples.batch_axes.get(name, 0) is None else "")

    return ", ".join(f"{name} {a.dtype}{shape(name, a)}" for name, a in first_rows(samples, 1).items())


class Probe:
    """Runs the reference in the main worker."""

    def __init__(self, workspace: Workspace, model: Model) -> None:
        self.worker: Worker = workspace.workers.main
        with loading(model):
            self.worker.call(held.load_unless_held, *model.reference, workspace.reference_threads)
        self.inputs = ModelInputs(model.facts, model.options, workspace.scratch, workspace.identity_cache)
        self.fixed_batch, self.is_declared = model.facts.fixed_batch, not model.facts.takes_containers
        self.is_file, self.last_error = model.onnx is not None, ""
        self._proven: dict[str, BatchAxes] = {}  # `predict` may be given thousands of files of one form

    def run(self, rows: Arrays, axes: BatchAxes | None = None) -> Arrays | None:
        try:
            return self.worker.call(held.run, [as_taken(rows, axes or {})]).outputs[0]
        except VariantError as error:
            if not self.worker.alive:
                raise InputError(f"the model {error}") from None
            self.last_error = str(error)
            return None

    def choose(self, readings: Sequence[Samples]) -> Samples:
        """The first reading on which the model runs. It then has the model's batch axes."""
        errors = []
        for moved in (False, True):
            for reading in readings:
                form = _form(reading)
                axes = self._proven[form] if form in self._proven else self._layout(reading, moved)
                if axes is not None:
                    reading.batch_axes = self._proven[form] = axes
                    return reading
                errors.append(self.last_error)
        for reading in readings:
            if not self.fixed_batch and (size := self._only_batch_size(reading)):
                self.fixed_batch = size
                return reading
        first = readings[0]
        raise InputError(f"the model does not run on {first.source} (samples of {_form(first)}): {errors[0]}")

    def _free_outputs(self, rows: Arrays, axes: BatchAxes) -> list[Arrays] | None:
        found = []
        for size in FREE_BATCHES:
            if (outputs := self.run(chosen_rows(rows, range(size)), axes)) is None:
                return None
            found.append(outputs)
        return found

    def _other_layouts(self, reading: Samples, rows: Arrays) -> Iterator[BatchAxes]:
        """Those that move the fewest inputs come first."""

        def choices(name: str) -> list[int | None]:
            array = rows[name]
            if reading.batch_axes.get(name, 0) is None:
                return [None]
            is_sequence = array.ndim > 2 or (array.ndim == 2 and array.dtype.kind != "f")
            is_steady = isinstance(reading, RandomSamples) or (array == array[:1]).all()
            return [*range(min(array.ndim, 3) if is_sequence else 1), *([None] if is_steady else [])]

        layouts = itertools.islice(itertools.product(*map(choices, rows)), 1, 100 * MOST_LAYOUTS)
        possible = [] if self.is_declared else [layout for layout in layouts if set(layout) != {None}]
        for layout in sorted(possible, key=lambda axes: sum(axis != 0 for axis in axes))[:MOST_LAYOUTS]:
            yield dict(zip(rows, layout, strict=True))

    def _keeps_samples_apart(self, rows: Arrays, axes: BatchAxes, outputs: list[Arrays]) -> bool:
        """Whether the first two samples get the same answers in the other order, and beside a third."""
        two, three = outputs
        swapped = self.run(chosen_rows(rows, (1, 0)), axes) or {}
        found = {name: axis for name in two if (axis := batch_axis(two[name], three[name])) is not None}
        each = {name: axis for name, axis in found.items() if two[name].shape[axis] == 2 and name in swapped}
        return bool(each) and all(
            is_same(two[name], other[name].take(order, axis), 1e-3)
            for name, axis in each.items()
            for other, order in ((swapped, [1, 0]), (three, [0, 1]))
        )

    def _layout(self, reading: Samples, moved: bool) -> BatchAxes | None:
        """Without `moved`, only for a reading that runs as it is."""
        own = reading.batch_axes
        if self.fixed_batch:
            return (
                own
                if not moved and self.run(first_rows(reading, self.fixed_batch), own) is not None
                else None
            )
        rows = first_rows(reading, max(FREE_BATCHES))
        if not moved:
            if (outputs := self._free_outputs(rows, own)) is None:
                return None
            if outputs[0].keys() != outputs[1].keys():  # a list with an entry for each sample
                self.fixed_batch = 1
                return own
            if self.is_declared or self._keeps_samples_apart(rows, own, outputs):
                return own
        for axes in self._other_layouts(reading, rows):
            outputs = self._free_outputs(rows, axes)
            if (
                outputs
                and outputs[0].keys() == outputs[1].keys()
                and self._keeps_samples_apart(rows, axes, outputs)
            ):
                return axes
        return None if moved else own

    def _only_batch_size(self, reading: Samples) -> int | None:
        sample_bytes = sum(array.nbytes for array in first_rows(reading, 1).values())
        has_shared = None in reading.batch_axes.values()  # or was it cut short?
        for size in (1,) if has_shared else (*(self.inputs.options.batch or ()), *LIKELY_FIXED_BATCHES):
            is_small = size * sample_bytes <= TRIAL_BYTES
            outputs = self.run(first_rows(reading, size), reading.batch_axes) if is_small else None
            # Wrong shapes can run at some batch size by luck, but not with an answer for each sample.
            if outputs and any(output.shape[:1] == (size,) for output in outputs.values()):
                return size
        return None
