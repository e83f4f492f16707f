"""The first two stages of a command, a model and its data, and the workspace that goes beside them."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.core import Arrays, Budget, limits
from harness.core.batch_axes import as_taken
from harness.core.options import Options
from harness.core.output_folder import OutputFolder
from harness.core.workers.pool import Workers
from harness.inputs.data.samples import Shapes, Split
from harness.inputs.data.splits import Splits
from harness.inputs.sources.facts import Facts, NamedModel
from harness.records import Manifest, Signature
from harness.runtimes.base import Target, Variant
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.torch import EAGER
from harness.tasks.padding import resized

PROBING_LOADER = "harness.runtimes.torch.eager:load_for_probing"
REAL_BATCHES, LEAST_SAMPLE_BYTES = Budget(2**27, 3, 101), 2**15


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
        """For exporters. One sample would fix the batch size."""
        return self._at(self.signature.fixed_batch or 2, self.signature.usual_shapes)

    @property
    def typical(self) -> Arrays:
        return self._at(self.signature.fixed_batch or 2, self.signature.timed_shapes)

    def _at(self, batch: int, shapes: Shapes) -> Arrays:
        return as_taken(resized(self.rows_to_fit.read(batch), shapes), self.signature.batch_axes)

    def feed(self, batch: int) -> Arrays:
        """The inputs that are timed. Of several real batches, it is the one of middling size."""
        split, signature = self.rows_to_fit, self.signature
        limits.refuse_past(limits.BATCH_BYTES, batch * split.sample_bytes, f"a batch of {batch}")
        if not signature.real_batches:
            return self._at(batch, signature.timed_shapes)
        starts = range(
            0, batch * REAL_BATCHES.count(batch * max(split.sample_bytes, LEAST_SAMPLE_BYTES)), batch
        )
        by_size = sorted(starts, key=lambda start: sum(a.size for a in split.read(batch, start).values()))
        return as_taken(split.read(batch, by_size[len(by_size) // 2]), signature.batch_axes)

    def at_length(self, length: int) -> ModelData:
        return replace(self, signature=self.signature.at_length(length))


@dataclass(frozen=True)
class Workspace:
    scratch: Path
    exports: OutputFolder
    reports: OutputFolder
    workers: Workers
    reference_threads: int = 1  # it shares the cores with other workers while it is exported
    written: OutputFolder | None = None

    @property
    def identity_cache(self) -> Path | None:
        """Beside a folder that this run writes to."""
        return self.written.working_path("samples") if self.written else None

    def manifest(self) -> Manifest | None:
        """As the export folder now has it."""
        path = self.exports.path / Manifest.file_name
        return Manifest.read(path) if Manifest.is_own(path) else None
