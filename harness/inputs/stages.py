"""The first two stages of a command, a model and its data, and the workspace that goes beside them."""

from dataclasses import dataclass
from pathlib import Path

from harness.core import Arrays, limits
from harness.core.options import Options
from harness.core.output_folder import OutputFolder
from harness.core.workers.pool import Workers
from harness.inputs.data.samples import Split
from harness.inputs.data.splits import Splits
from harness.inputs.sources.facts import Facts, NamedModel
from harness.records import Manifest, Signature
from harness.runtimes.base import Target, Variant
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.torch import EAGER
from harness.tasks.padding import resized

PROBING_LOADER = "harness.runtimes.torch.eager:load_for_probing"


@dataclass(frozen=True, kw_only=True)
class Model(NamedModel):
    options: Options
    facts: Facts
    runnable: Path | None = None  # an ONNX model, at versions that onnxruntime takes
    checkpoint: str | None = None  # of a built-in model, in its export folder

    @property
    def reference(self) -> tuple[str, Target]:
        """How a worker loads the live model."""
        if self.onnx:
            return ORT_FP32.loader, Target(self.runnable)
        return PROBING_LOADER, Target(module=self.module)

    @property
    def baseline(self) -> Variant:
        return ORT_FP32 if self.onnx else EAGER

    @property
    def has_data(self) -> bool:
        embedded = self.builtin and self.builtin.embedded_data
        return self.options.data is not None or self.options.test_data is not None or bool(embedded)

    @property
    def export_folder(self) -> Path:
        """As the user would name it."""
        return self.options.exports / self.name


@dataclass(frozen=True)
class ModelData:
    splits: Splits
    signature: Signature

    @property
    def is_real(self) -> bool:
        return not self.splits.summary.random

    @property
    def rows_to_fit(self) -> Split:
        return self.splits.train if len(self.splits.train) else self.splits.test

    @property
    def example(self) -> Arrays:
        return self.feed(self.signature.fixed_batch or 2)  # an example of one would fix the batch size

    def feed(self, batch: int) -> Arrays:
        """The inputs that are timed."""
        limits.refuse_past(limits.BATCH_BYTES, batch * self.rows_to_fit.sample_bytes, f"a batch of {batch}")
        return resized(self.rows_to_fit.take(batch), self.signature.timed_shapes)


@dataclass(frozen=True)
class Workspace:
    scratch: Path
    exports: OutputFolder
    reports: OutputFolder
    workers: Workers
    reference_threads: int = 1  # it shares the cores with other workers while it is exported

    def manifest(self) -> Manifest | None:
        """As the export folder now has it."""
        path = self.exports.path / Manifest.file_name
        return Manifest.read(path) if Manifest.is_own(path) else None
