"""An export folder that is up to date, as the commands that follow an export see it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from harness.exporting import files
from harness.exporting.publishing import publish
from harness.job.job import Job
from harness.measure.lanes import Contender
from harness.records.manifest import Manifest
from harness.records.training import Training
from harness.records.variants import VariantResult
from harness.runtimes.base import Target
from harness.runtimes.registry import ORT_FP32, find_variant
from harness.storage import link_or_copy


@dataclass
class Exported:
    job: Job
    manifest: Manifest
    shown: list[VariantResult]  # the variants that were asked for, the baseline first
    folder: Path
    training: Training | None = None  # where the checkpoint is another than before
    notes: list[str] = field(default_factory=list)

    @property
    def macs(self) -> int:
        """Of one sample. The size of the weights stands in where the layers could not be counted."""
        return self.manifest.inspection.macs if self.manifest.inspection else self.job.facts.weight_bytes

    def contender(self, result: VariantResult) -> Contender:
        variant = find_variant(result.name)
        file = result.file or (
            variant.file and next(v.file for v in self.manifest.variants if v.name == ORT_FP32)
        )
        folder = self.job.scratch if result.status == "unchecked" and result.file else self.folder
        target = Target(
            folder / file if file else None, self.job.model.module if variant.needs_module else None
        )
        return Contender(result, variant.loader, target, result.size_bytes or self.job.facts.weight_bytes)

    def contenders(self) -> list[Contender]:
        return [self.contender(result) for result in self.shown if result.runs]

    def store(self, changed: Iterable[VariantResult] = (), new_files: Iterable[Path] = ()) -> None:
        """Publish changes to the manifest: variants that were added, or rejected after all."""
        old = self.manifest.model_copy(deep=True)
        updates = {result.key: result.model_copy(deep=True) for result in changed}
        self.manifest.variants = list(({v.key: v for v in self.manifest.variants} | updates).values())
        with self.job.exports.staging() as staging:
            for path in new_files:
                link_or_copy(path, staging / path.name)
            for result in changed:
                for name in files.owned([result]):
                    if not (staging / name).exists():
                        link_or_copy(self.folder / name, staging / name)
                files.rename(updates[result.key], staging, result.status == "ok")
                result.file = updates[result.key].file
            reasons = {
                v.key: "it no longer passed, and was tuned again"
                for v in old.variants
                if v.batch and v.status != "ok"
            }
            self.notes += publish(self.job.exports, staging, old, self.manifest, reasons)
