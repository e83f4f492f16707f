"""What a builder is given, and what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.arrays import Arrays
from harness.budget import Budget
from harness.data.samples import Split
from harness.data.variations import Variation, Variations
from harness.records.model import Signature
from harness.records.size_range import SizeRange
from harness.records.variants import Kernels
from harness.runtimes.base import Target
from harness.sources.source import ModuleSource

CALIBRATION_BATCH = Budget(2**21, 1, 256)  # bytes


@dataclass(frozen=True)
class BuildJob:
    module: ModuleSource | None
    onnx: Path | None  # the user's own file
    fp32: Path  # ready for every builder of a variant that needs no module
    signature: Signature
    example: Arrays
    calibration: Split
    opset: int
    keep_float: list[str]
    scratch: Path
    atol: float = 1e-4
    weight_bytes: int = 0
    size_range: SizeRange | None = None  # of the FP32 file
    # Other sizes and padding that the model takes. Without them, INT8 would hold only for the data's.
    variations: tuple[Variation, ...] = ()

    def varied(self) -> Variations:
        return Variations(self.calibration, self.signature, self.weight_bytes)

    def with_variations(self, load: Callable[[], Callable[[Arrays], Arrays | str]]) -> "BuildJob":
        """`load` gives the float model, which returns its error for a variation that it does not take."""
        variations = self.varied()
        wanted = [each for each in variations.usual_ones() if each.calibrated]
        if self.size_range and self.size_range.branches > 1:
            wanted += [Variation(sizes) for sizes in self.size_range.edges]
        if not wanted:
            return self
        run = load()

        def takes(variation: Variation) -> bool:
            outputs = run(variations.feed(variation))
            return not isinstance(outputs, str) and not any(np.isnan(each).any() for each in outputs.values())

        return replace(self, variations=tuple(filter(takes, wanted)))

    def for_fp32_file(self) -> "BuildJob":
        """With the variations that the FP32 file takes."""

        def load() -> Callable[[Arrays], Arrays | str]:
            from harness.runtimes import ort  # a parent that only starts builders needs no runtime

            return ort.load(Target(self.fp32), 1).attempt

        return self.with_variations(load)

    def calibration_feeds(self) -> Iterator[Arrays]:
        fixed = self.signature.fixed_batch
        size = CALIBRATION_BATCH.count(self.calibration.sample_bytes)
        if self.signature.other_shapes:  # samples may be padded to the longest in a batch
            size = min(size, 8)
        for batch in self.calibration.batches(fixed or size, bool(fixed)):
            yield batch.feed
        if self.variations:
            yield from map(self.varied().feed, self.variations)


@dataclass
class Built:
    recipe: dict[str, Any] = field(default_factory=dict)
    kernels: Kernels | None = None
    size_range: SizeRange | None = None  # None for a file that has that of the FP32 one
    oldest_onnxruntime: str | None = None
