"""The third stage: an export folder that is up to date."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core.storage import link_or_copy
from harness.evaluate.processes import Loadable
from harness.inputs.stages import Model, ModelData, Workspace
from harness.optimize.exporting import files
from harness.optimize.exporting.publishing import publish
from harness.records import Manifest, Training, VariantFile, VariantResult
from harness.runtimes.base import Target
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant


def as_loadable(model: Model, file: VariantFile, folder: Path, fp32: VariantFile | None) -> Loadable:
    variant, name = find_variant(file.name), file.file
    if name is None and variant.file and fp32:
        name = fp32.file
    target = Target(
        folder / name if name else None, model.module if variant.needs_module else None, file.call
    )
    return Loadable(file, variant, target, file.size_bytes or model.facts.weight_bytes)


@dataclass(frozen=True)
class Exported:
    model: Model
    data: ModelData
    manifest: Manifest
    shown: list[VariantResult]  # the variants that were asked for, the baseline first
    folder: Path
    unchecked_folder: Path  # files that could not be checked never reach the export folder
    notes: list[str]
    training: Training | None = None  # where the checkpoint is another than before

    @property
    def macs(self) -> int:
        """Of one sample. The size of the weights stands in where the layers could not be counted."""
        return self.manifest.inspection.macs if self.manifest.inspection else self.model.facts.weight_bytes

    def loadable(self, result: VariantResult) -> Loadable:
        folder = self.unchecked_folder if result.status == "unchecked" and result.file else self.folder
        loadable = as_loadable(self.model, result, folder, self.manifest.variant(ORT_FP32.name))
        target = replace(loadable.target, shapes_vary=self.data.signature.real_batches)
        return replace(loadable, target=target, seconds_per_sample=result.seconds_per_sample)

    def loadables(self) -> list[Loadable]:
        return [self.loadable(result) for result in self.shown if result.runs]


def store(
    workspace: Workspace, exported: Exported, changed: Sequence[VariantResult], source: Path
) -> Exported:
    """Publishes variants that were added, or rejected after all. Their files are in `source`."""
    old = exported.manifest
    variants = {variant.key: variant for variant in old.variants}
    outdated = [variant.key for variant in old.variants if variant.is_tuned and variant.status != "ok"]
    with workspace.exports.staging() as staging:
        for result in changed:
            for name in files.owned([result]):
                link_or_copy(source / name, staging / name)
            variants[result.key] = files.renamed(result, staging, result.status == "ok")
        manifest = old.model_copy(update={"variants": list(variants.values())})
        reasons = dict.fromkeys(outdated, "it no longer passed, and was tuned again")
        notes = publish(workspace.exports, staging, old, manifest, reasons)
    return replace(exported, manifest=manifest, notes=exported.notes + notes)
