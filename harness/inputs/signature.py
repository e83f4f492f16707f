"""Finds by trial which of a model's sizes are free, and what its outputs are like."""

import numpy as np

from harness.core import Arrays, InputError, limits, some
from harness.core.conditions import BATCH
from harness.inputs.data.samples import Samples, Shapes
from harness.inputs.data.text import EXAMPLE_LENGTH
from harness.inputs.probe import FREE_BATCHES, Probe, batch_axis, first_rows, is_same
from harness.records import Signature, Tensor
from harness.tasks.padding import real_tokens, resized

SIZE_STEP = 32  # most networks halve an image five times
SIZES_SURVEYED = 15
FREE = "free"

FreeAxes = dict[str, dict[int, str]]


def shapes_of(rows: Arrays) -> Shapes:
    return {name: list(array.shape[1:]) for name, array in rows.items()}


def _with_length(shapes: Shapes, free: FreeAxes, length: int) -> Shapes:
    sequences = {name: min(axes) for name, axes in free.items() if len(axes) == 1}
    return {
        name: [length if axis == sequences.get(name) else size for axis, size in enumerate(shape)]
        for name, shape in shapes.items()
    }


class SignatureFinder:
    def __init__(self, probe: Probe, samples: Samples) -> None:
        self.probe, self.samples, self.model = probe, samples, probe.inputs
        self.size = probe.fixed_batch or FREE_BATCHES[0]
        self.rows = first_rows(samples, self.size)

    def run(self, rows: Arrays) -> Arrays | None:
        return self.probe.run(rows, self.samples.batch_axes)

    def _is_repeatable(self, outputs: Arrays) -> bool:
        if (missing := self.model.facts.missing_weights) and not all(
            np.isfinite(a).all() for a in outputs.values()
        ):
            raise InputError(f"the model's files lack weights that it needs: {some(missing, 4)}")
        again = self.run(self.rows) or {}
        if all(name in again and is_same(outputs[name], again[name]) for name in outputs):
            return True
        if self.probe.is_file:
            return False
        raise InputError(
            "the model gives different outputs for the same input, so parity cannot be checked. "
            "Is dropout or noise active in eval mode, or was it saved in training mode?"
        )

    def _free_axes(self) -> FreeAxes:
        """For each input, the names of the sample axes that are meant to be free."""
        options, declared = self.model.options, {spec.name: spec.shape for spec in self.model.facts.inputs}
        own = {name: a for name, a in self.rows.items() if self.samples.batch_axes.get(name, 0) is not None}
        tokens = next((a.shape[1] for a in own.values() if a.ndim == 2 and a.dtype.kind == "i"), None)
        if tokens is None and options.sequence_length:
            tokens = next((array.shape[1] for array in own.values() if array.ndim > 1), None)
        free: FreeAxes = {}
        for name, array in self.rows.items():
            if (shape := declared.get(name)) is not None:
                free[name] = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
            elif self.samples.ragged_axes:
                free[name] = self.samples.ragged_axes.get(name, {})
            elif options.free_size and array.ndim == 4:
                free[name] = {1: "height", 2: "width"}
            else:
                free[name] = {0: "sequence"} if name in own and array.shape[1:2] == (tokens,) else {}
        return free

    def _by_size(self) -> list[int]:
        """Some of the rows, from the smallest to the largest."""
        rows = np.unique(np.linspace(0, len(self.samples) - 1, SIZES_SURVEYED).astype(int))
        return sorted(
            rows.tolist(), key=lambda row: sum(a.size for a in self.samples.read(np.array([row])).values())
        )

    def _at_length(self, free: FreeAxes, length: int) -> Shapes:
        shapes = _with_length(shapes_of(self.rows), free, length)
        size = sum(np.prod(shapes[name], dtype=float) * array.itemsize for name, array in self.rows.items())
        limits.refuse_past(limits.BATCH_BYTES // 8, int(size), "one sample")
        return shapes

    def _example_shapes(self, free: FreeAxes) -> Shapes | None:
        sizes = self.samples.example_sizes()
        shapes = {
            name: [sizes.get(free[name].get(axis, ""), size) for axis, size in enumerate(shape)]
            for name, shape in shapes_of(self.rows).items()
        }
        return shapes if self.run(resized(self.rows, shapes)) else None

    def _timed_shapes(self, free: FreeAxes) -> Shapes:
        """Where they are not those of real batches."""
        shapes, lengths = shapes_of(self.rows), self.model.options.sequence_length or []
        has_sequence = any(len(axes) == 1 for axes in free.values())
        if not has_sequence and not all(any(s[:1] == [n] for s in shapes.values()) for n in lengths):
            raise InputError("--sequence-length was given, but no input of the model has a free length")
        for length in lengths or ([EXAMPLE_LENGTH] if self.model.facts.takes_text else []):
            shapes = self._at_length(free, length)
            if self.run(resized(self.rows, shapes)) is None:
                raise InputError(
                    f"the model does not run at the size to be timed, {shapes}: {self.probe.last_error}"
                )
        return shapes

    def _other_shapes(self, free: FreeAxes, usual: Shapes) -> tuple[Shapes | None, Arrays | None]:
        if not any(free.values()):
            return None, None
        for change in (-3, SIZE_STEP):
            other = {name: list(shape) for name, shape in usual.items()}
            for name, shape in other.items():
                for axis in free[name]:
                    shape[axis] = max(2, shape[axis] + change)
            if other != usual and (outputs := self.run(resized(self.rows, other))):
                return other, outputs
        if self.model.options.free_size:
            raise InputError(f"--free-size: the model takes only one image size: {self.probe.last_error}")
        return None, None

    def _input(self, name: str, sizes: list[int], free: dict[int, str]) -> Tensor:
        shape: list[int | str] = [free.get(axis, size) for axis, size in enumerate(sizes)]
        if (axis := self.samples.batch_axes.get(name, 0)) is not None:
            shape.insert(axis, self.probe.fixed_batch or BATCH)
        return Tensor(name=name, dtype=self.rows[name].dtype.name, shape=shape, batch_axis=axis)

    def _output(self, name: str, array: np.ndarray, larger: Arrays | None, others: list[Arrays]) -> Tensor:
        shape: list[int | str] = list(array.shape)
        if larger is None:
            axis = shape.index(self.size) if self.size in (shape if self.size > 1 else shape[:1]) else None
        else:
            axis = batch_axis(array, larger[name])
        for outputs in (*others, larger or {}):
            if name in outputs and outputs[name].ndim == array.ndim:
                changed = np.flatnonzero(np.not_equal(outputs[name].shape, array.shape))
                shape = [FREE if place in changed else size for place, size in enumerate(shape)]
        if larger is not None and axis is not None:
            shape[axis] = BATCH
        return Tensor(name=name, dtype=array.dtype.name, shape=shape, batch_axis=axis)

    def _padding_matters(self, signature: Signature, by_size: list[int]) -> bool:
        """Whether the smallest sample gets another answer beside the largest."""
        alone, together = (
            self.samples.read(np.array(rows)) for rows in ([by_size[0]], [by_size[0], by_size[-1]])
        )
        if shapes_of(alone) == shapes_of(together):
            return len(self.samples) > len(by_size)  # some other sample may show it
        if (before := self.run(alone)) is None or (after := self.run(together)) is None:
            return True
        before, after = signature.output_rows(before, 1, 1), signature.output_rows(after, 2, 1)
        mask = real_tokens(together)
        for name, own in before.items():
            padded = after[name]
            if mask is not None and padded.shape[1:2] == mask.shape[1:] != own.shape[1:2]:
                padded = padded[:, mask[0]]
            if padded.ndim != own.ndim or not is_same(own, padded[tuple(map(slice, own.shape))], 1e-5):
                return True
        return False

    def find(self, for_export: bool = True) -> Signature:
        """Without `for_export`, it leaves out the trials at other sizes."""
        if not (outputs := self.run(self.rows)):
            raise InputError("the model returns no tensor")
        repeatable, free, samples = self._is_repeatable(outputs), self._free_axes(), self.samples
        by_size = self._by_size() if samples.ragged_axes else []
        real_batches = bool(by_size) and not self.model.options.sequence_length
        timed, example = shapes_of(self.rows), None
        if real_batches:
            timed = shapes_of(samples.read(np.array([by_size[len(by_size) // 2]])))
            example = self._example_shapes(free) if for_export else None
        elif for_export:
            timed = self._timed_shapes(free)
        other, resized_outputs = self._other_shapes(free, example or timed) if for_export else (None, None)
        if by_size and for_export and not other:
            raise InputError(
                f"the samples differ in size, and the model takes only one; give --input-shape: "
                f"{self.probe.last_error}"
            )
        others = [resized_outputs or {}]
        larger = None if self.probe.fixed_batch else self.run(first_rows(samples, FREE_BATCHES[1]))
        if self.size == 1:  # such as a detector's, whose outputs are as long as it finds objects
            others += [
                self.run(samples.read(np.array([row]))) or {} for row in range(1, min(len(samples), 3))
            ]
        signature = Signature(
            inputs=[
                self._input(name, timed[name], free[name] if other or by_size else {}) for name in self.rows
            ],
            outputs=[self._output(name, array, larger, others) for name, array in outputs.items()],
            output_kinds=dict.fromkeys(outputs, "values"),
            fixed_batch=self.probe.fixed_batch,
            timed_shapes=timed,
            real_batches=real_batches,
            example_shapes=example,
            other_shapes=other,
            repeatable=repeatable,
        )
        if by_size and not self.probe.fixed_batch:
            signature.padding_matters = self._padding_matters(signature, by_size)
        return signature
