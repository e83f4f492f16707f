"""Gives builders their calibration rows, and a check against the live model."""

import functools
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from harness.core import Arrays, Attempt, Budget
from harness.core.conditions import Sizes
from harness.core.imports import resolve_for_good
from harness.core.options import Options
from harness.evaluate.parity.varied import VariedCheck
from harness.inputs.data.samples import Split
from harness.inputs.data.variations import Variation, Variations
from harness.inputs.stages import Model, ModelData
from harness.records import SizeRange
from harness.runtimes.base import FP32_FILE, Target
from harness.runtimes.building import BuildJob
from harness.runtimes.onnxruntime import ORT_FP32

CALIBRATION_BATCH = Budget(2**21, 1, 256)  # bytes
CALIBRATION_INPUTS = Budget(2**27, 256, 16_384)  # bytes
CALIBRATION_WEIGHTS = Budget(2**35, 256, 16_384)  # bytes of weights times samples
MOST_PADDED_TOGETHER = 8


@dataclass(frozen=True)
class CalibrationRows:
    rows: Split
    varied: Variations
    fp32: Path
    size_range: SizeRange | None = None
    # Other sizes and padding. Without them, INT8 would hold only for the data's. None asks the FP32 file.
    variations: tuple[Variation, ...] | None = None
    batch_files: tuple[Path, ...] = ()  # the rows, already read

    def __len__(self) -> int:
        return len(self.rows)

    def _taken_by(self, run: Attempt) -> tuple[Variation, ...]:
        def is_taken(variation: Variation) -> bool:
            outputs = run(self.varied.feed(variation))
            return not isinstance(outputs, str) and not any(np.isnan(each).any() for each in outputs.values())

        wanted = [each for each in self.varied.usual_ones() if each.calibrated]
        if self.size_range and self.size_range.branches > 1:
            wanted += [Variation(sizes) for sizes in self.size_range.edges]
        return tuple(filter(is_taken, wanted))

    @cached_property
    def _taken_by_fp32(self) -> tuple[Variation, ...]:
        load = functools.cache(lambda: resolve_for_good(ORT_FP32.loader)(Target(self.fp32), 1))
        return self._taken_by(lambda feed: load().attempt(feed))

    def for_model(self, run: Attempt) -> Self:
        return replace(self, variations=self._taken_by(run))

    def _batches(self) -> Iterator[Arrays]:
        if self.batch_files:
            return (pickle.loads(file.read_bytes()) for file in self.batch_files)
        signature, size = self.varied.signature, CALIBRATION_BATCH.count(self.rows.sample_bytes)
        if signature.other_shapes:  # samples may be padded to the longest in a batch
            size = min(size, 1 if signature.padding_matters else MOST_PADDED_TOGETHER)
        fixed = signature.fixed_batch
        return (batch.feed for batch in self.rows.batches(fixed or size, bool(fixed)))

    def read_into(self, folder: Path) -> Self:
        """For a worker that goes over them many times. It then needs no tokenizer or image processor."""
        files = []
        for number, feed in enumerate(self._batches()):
            files.append(folder / f"calibration-{number}")
            files[-1].write_bytes(pickle.dumps(feed))
        return replace(self, batch_files=tuple(files))

    def feeds(self) -> Iterator[Arrays]:
        yield from self._batches()
        variations = self._taken_by_fp32 if self.variations is None else self.variations
        yield from (self.varied.feed(variation) for variation in variations)


class LiveCheck:
    def __init__(self, variations: Variations, example: Arrays, atol: float, model: Attempt) -> None:
        self._check, expected = VariedCheck(variations, model, Options(atol=atol)), model(example)
        outputs = {} if isinstance(expected, str) else self._check.tally(example, expected, expected).outputs
        self._usual = {name: output.magnitude for name, output in outputs.items()}

    def inputs_at(self, sizes: Sizes) -> Arrays:
        return self._check.variations.feed(Variation(sizes))

    def model_runs_at(self, sizes: Sizes) -> bool:
        return self._check.expected(Variation(sizes)) is not None

    def matches_at(self, graph: Attempt, sizes: Sizes) -> bool:
        return not any(self._check.mismatches(graph, [Variation(sizes)], None, True, self._usual))

    def matches(self, graph: Attempt, size_range: SizeRange) -> bool:
        return self._check.first_mismatch(graph, size_range, True, self._usual) is None


def calibration_count(model: Model, data: ModelData) -> int:
    """All the training rows, unless the samples or the model are large."""
    by_inputs = CALIBRATION_INPUTS.count(data.splits.test.sample_bytes)
    by_weights = CALIBRATION_WEIGHTS.count(model.facts.weight_bytes)
    return model.options.calibration_samples or min(by_inputs, by_weights)


def calibration_rows(
    model: Model, data: ModelData, folder: Path, size_range: SizeRange | None = None, most: int | None = None
) -> CalibrationRows:
    rows = data.rows_to_fit.first(calibration_count(model, data))
    rows = rows.first(most or len(rows))
    varied = Variations(rows, data.signature, model.facts.weight_bytes)
    return CalibrationRows(rows, varied, folder / FP32_FILE, size_range)


def build_job(model: Model, data: ModelData, rows: CalibrationRows, scratch: Path) -> BuildJob:
    return BuildJob(
        module=model.module,
        fp32=rows.fp32,
        signature=data.signature,
        example=data.example,
        calibration=rows,
        check_against=partial(LiveCheck, rows.varied, data.example, model.options.atol),
        opset=model.options.opset,
        keep_float=model.options.keep_float or [],
        scratch=scratch,
        weight_bytes=model.facts.weight_bytes,
    )
