"""Brings the export folder up to date: reuse what is still true, make and check the rest, then publish."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core import InputError, machine, progress
from harness.core.storage import link_or_copy
from harness.core.workers.process import WorkerModule
from harness.evaluate.parity.check import Checker
from harness.inputs.model_data import read_data, sample_outputs
from harness.inputs.settings import to_settings
from harness.inputs.sources.library import LibraryTextSteps
from harness.inputs.stages import Model, ModelData, Workspace
from harness.inputs.training.checkpoints import needs_checkpoint, score_checkpoint, trained
from harness.optimize.exporting import builders, files, reuse
from harness.optimize.exporting.exported import Exported, as_loadable
from harness.optimize.exporting.publishing import publish
from harness.optimize.exporting.selection import default_variants, obstacle
from harness.optimize.inspecting.inspection import inspect_model
from harness.optimize.locating.mismatch import locate_mismatches
from harness.records import Check, Inspection, Manifest, SizeRange, VariantFile, VariantResult, failures
from harness.runtimes.base import FP32_FILE, Target, Variant
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant
from harness.tasks.preprocessing.stored import FILE_NAME, as_json

if TYPE_CHECKING:
    from harness.graph import compatibility
else:
    compatibility = WorkerModule("harness.graph.compatibility")


def bring_up_to_date(
    workspace: Workspace, model: Model, names: list[str] | None, timing: bool = False, only_onnx: bool = False
) -> Exported:
    """`names` is None for the default variants, which with `timing` include those that have no file."""
    asked = [find_variant(name) for name in names or ()]
    old, training = workspace.manifest() or Manifest(model=model.label), None
    _refuse_lost_weights(model, old)
    data = read_data(workspace, model)
    with workspace.exports.staging() as staging:
        if needs_checkpoint(model) and model.has_data:
            model = trained(workspace, model, data, staging)
            if old.checkpoint != model.checkpoint:
                training = score_checkpoint(workspace, model, data)
        exported = _Update(workspace, model, data, old, staging).run(asked, timing, only_onnx)
    if model.checkpoint and model.module:  # it has left the staging folder
        weights = workspace.exports.path / model.checkpoint
        model = replace(model, module=replace(model.module, weights=weights))
    return replace(exported, model=model, training=training)


def _refuse_lost_weights(model: Model, old: Manifest) -> None:
    """A forgotten --weights would replace a trained export with one of random weights."""
    if model.options.weights or model.builtin or model.onnx or model.live:
        return
    weights = old.settings.get("weights")
    if weights and (old.settings["model"] == model.identity or old.model == model.label):
        made = f"{model.export_folder} was exported with --weights {weights}"
        raise InputError(f"{made}, and this run has none. Give --weights again, or another --name")


def _stored_steps(data: ModelData) -> str | None:
    """None for preprocessing that is code."""
    steps = data.splits.test.samples.steps
    return as_json(steps) if steps and not isinstance(steps, LibraryTextSteps) else None


class _Update:
    """Gathers what each step returns. A file that has no check yet is still to be checked."""

    def __init__(
        self, workspace: Workspace, model: Model, data: ModelData, old: Manifest, staging: Path
    ) -> None:
        self.workspace, self.model, self.data, self.old, self.staging = workspace, model, data, old, staging
        self.files: dict[str, VariantFile] = {}
        self.checks: dict[str, Check] = {}
        self.manifest = Manifest(
            model=model.label,
            settings=to_settings(model, model.options),
            checkpoint=model.checkpoint,
            hashes=reuse.hashes(model, data),
            sample_outputs=sample_outputs(workspace, model, data),
            opset=model.options.opset,
            versions=machine.versions(),
            signature=data.signature,
            data=data.splits.summary,
            folder=model.export_folder,
        )

    def run(self, asked: list[Variant], timing: bool, only_onnx: bool) -> Exported:
        model, manifest, old, scratch = self.model, self.manifest, self.old, self.workspace.scratch
        reusable = reuse.Reuse(self.workspace, model, self.data, old, manifest)
        self._carry_over(reusable.kept())
        # A run with no data must not replace files that were checked on real data.
        keeps_earlier = old.data and not old.data.random and not model.has_data and not reusable.change
        manifest.inspection = self._inspection()
        if not asked:
            tuned = [find_variant(file.name) for file in self.files.values() if file.is_tuned]
            asked = default_variants(manifest.inspection, timing, only_onnx) + tuned
        wanted = {variant.name: variant for variant in (model.baseline, *asked)}
        needs_fp32 = any(not variant.needs_module for variant in wanted.values())
        self._make(wanted | {ORT_FP32.name: ORT_FP32} if needs_fp32 else wanted, timing)
        self.workspace.workers.close()
        reasons = reusable.reasons | self._hand_down_range()
        self._check()
        results = [self._result(key) for key in self.files]
        shown = [result for name in wanted for result in results if result.name == name]
        manifest.variants = [result for result in results if result.status != "unchecked"]
        manifest.failures = failures(shown, model.options.variants)
        if keeps_earlier:
            folder, notes = Path(shutil.move(self.staging, scratch / "export")), []
        else:
            folder, notes = self.workspace.exports.path, self._publish(reasons)
        return Exported(model, self.data, manifest, shown, folder, scratch, notes)

    def _carry_over(self, kept: list[reuse.Kept]) -> None:
        for result, proven in kept:
            for name in files.owned([result]):
                link_or_copy(self.workspace.exports.path / name, self.staging / name)
            file = files.renamed(result, self.staging, shippable=True)
            if file.is_tuned and not file.oldest_onnxruntime:  # tuned before manifests had it
                path = self.staging / str(file.file)
                oldest = self.workspace.workers.main.call(compatibility.oldest_onnxruntime, path)
                file = file.model_copy(update={"oldest_onnxruntime": oldest})
            self.files[result.key] = file
            if proven:
                self.checks[result.key] = result

    def _inspection(self) -> Inspection | None:
        if reuse.unchanged(self.old, self.manifest, "model") and self.old.signature == self.data.signature:
            return self.old.inspection
        try:
            return inspect_model(self.workspace, self.model, self.data, with_data=False)
        except InputError:  # the report can do without its layer table
            return None

    def _make(self, wanted: dict[str, Variant], timing: bool) -> None:
        present, to_make = {file.name for file in self.files.values()}, []
        for variant in [variant for name, variant in wanted.items() if name not in present]:
            self.files[variant.name] = builders.unmade(variant)
            if reason := obstacle(self.model, self.data, variant, timing):
                self.checks[variant.name] = Check(status="skipped", reason=reason)
            elif variant.file:
                to_make.append(variant)
        made = builders.make(self.workspace, self.model, self.data, to_make, self.staging, self._range)
        for file, failure in made:
            self.files[file.key] = file
            if failure:
                self.checks[file.key] = failure

    @property
    def _range(self) -> SizeRange | None:
        return fp32.size_range if (fp32 := self.files.get(ORT_FP32.name)) else None

    def _hand_down_range(self) -> dict[str, str]:
        """A variant that is made from the FP32 file holds where that does. Returns why a tuned one cannot."""
        size_range, reasons = self._range, {}
        for key, file in list(self.files.items()):
            runs = key not in self.checks or self.checks[key].runs
            if not runs or size_range in (None, file.size_range) or find_variant(file.name).needs_module:
                continue
            assert size_range is not None
            self.checks.pop(key, None)
            reads_sizes = size_range.lines or size_range.branches > 1
            if file.is_tuned and reads_sizes and not size_range.is_like(file.size_range):
                reasons[key] = "it does not follow the model's branches on sizes"
                for name in files.owned([self.files.pop(key)]):
                    (self.staging / name).unlink()
            else:
                self.files[key] = file.model_copy(update={"size_range": size_range})
        return reasons

    def _check(self) -> None:
        model, fp32 = self.model, self.files.get(ORT_FP32.name)
        pending = [file for key, file in self.files.items() if key not in self.checks]
        if not pending:
            return
        progress.step(f"Checking parity on {len(self.data.splits.test):,} test samples")
        reference = as_loadable(model, self.files[model.baseline.name], self.staging, fp32)
        if model.onnx:  # the user's own file, so that a conversion is checked too
            own = VariantFile(name=model.onnx.name)
            reference = replace(reference, file=own, target=Target(model.runnable))
        others = [as_loadable(model, f, self.staging, fp32) for f in pending if f is not reference.file]
        unchecked = [file.key for file in pending if not file.is_fp32 and not model.has_data]
        checked = Checker(reference, self.data, model.options).check_all(others, unchecked=unchecked)
        self.checks |= {key: each.check for key, each in checked.items()}
        sound = model.runnable
        if not sound and fp32 and self.checks[fp32.key].status == "ok":
            sound = self.staging / FP32_FILE
        self.checks |= locate_mismatches(self.workspace, model, self.data, others, checked, sound)

    def _result(self, key: str) -> VariantResult:
        """With its file where one of that status belongs."""
        file, check = self.files[key], self.checks[key]
        if check.status == "unchecked":
            for name in files.owned([file]):
                shutil.move(self.staging / name, self.workspace.scratch / name)
        shippable = check.status not in ("rejected", "failed")
        return VariantResult.of(files.renamed(file, self.staging, shippable), check)

    def _publish(self, reasons: dict[str, str]) -> list[str]:
        folder, manifest, old = self.workspace.exports, self.manifest, self.old
        manifest.set_aside, manifest.oldest_onnxruntime = old.set_aside, manifest.newest_need()
        stored = [folder.path / name for name in files.owned(manifest.variants)]
        in_place = all(file.exists() and file.samefile(self.staging / file.name) for file in stored)
        if steps := _stored_steps(self.data):
            manifest.preprocessing_file, present = FILE_NAME, folder.path / FILE_NAME
            (self.staging / FILE_NAME).write_text(steps, encoding="utf-8")
            in_place &= present.is_file() and present.read_bytes() == (self.staging / FILE_NAME).read_bytes()
        if in_place and manifest.model_dump() == old.model_dump():
            return []
        tuned = {result.key: "it can no longer be checked" for result in old.variants if result.is_tuned}
        return publish(folder, self.staging, old, manifest, tuned | reasons)
