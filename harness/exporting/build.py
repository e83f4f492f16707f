"""What a builder is given, and what it returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.arrays import Arrays
from harness.budget import Budget
from harness.data.samples import Split
from harness.records.model import Signature
from harness.records.variants import Kernels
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

    def calibration_feeds(self) -> Iterator[Arrays]:
        fixed = self.signature.fixed_batch
        size = CALIBRATION_BATCH.count(self.calibration.sample_bytes)
        if self.signature.other_shapes:  # samples may be padded to the longest in a batch
            size = min(size, 8)
        for batch in self.calibration.batches(fixed or size, bool(fixed)):
            yield batch.feed


@dataclass
class Built:
    recipe: dict[str, Any] = field(default_factory=dict)
    kernels: Kernels | None = None
