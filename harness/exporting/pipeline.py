"""Brings the export folder up to date: reuse what is still true, make and check the rest, then publish."""

import shutil
from dataclasses import replace
from pathlib import Path

from harness import progress
from harness.analysis.inspection import inspect_job
from harness.analysis.mismatch import locate_mismatches
from harness.errors import InputError
from harness.exporting import files, reuse
from harness.exporting.exported import Exported
from harness.exporting.making import Maker
from harness.exporting.publishing import publish
from harness.exporting.selection import (
    baseline_name,
    default_variants,
    failures,
    obstacle,
)
from harness.job.job import Job
from harness.job.settings import to_settings
from harness.measure import machine
from harness.measure.lanes import Contender
from harness.parity.check import Checker, proving_batches
from harness.records.manifest import Manifest
from harness.records.model import Inspection
from harness.records.variants import VariantResult
from harness.runtimes.base import Target, Variant
from harness.runtimes.registry import ORT_FP32, find_variant
from harness.storage import link_or_copy
from harness.training.checkpoints import needs_checkpoint, score_checkpoint, use_checkpoint


def bring_up_to_date(
    job: Job, names: list[str] | None, timing: bool = False, only_onnx: bool = False
) -> Exported:
    """`names` is None for the default variants, which with `timing` include those that have no file."""
    asked = [find_variant(name) for name in names or ()]
    refuse_lost_weights(job)
    job.read_data()
    with job.exports.staging() as staging:
        training = None
        if needs_checkpoint(job) and job.has_data:
            use_checkpoint(job, staging)
            if job.manifest is None or job.manifest.checkpoint != job.checkpoint:
                training = score_checkpoint(job)
        exported = _Update(job, staging).run(asked, timing, only_onnx)
    if job.checkpoint and job.model.module:
        job.model.module = replace(job.model.module, weights=job.exports.path / job.checkpoint)
    exported.training = training
    return exported


def refuse_lost_weights(job: Job) -> None:
    """A forgotten --weights would replace a trained export with one of random weights."""
    old, model = job.manifest, job.model
    if old is None or job.options.weights or model.builtin or model.onnx or model.live:
        return
    if (weights := old.settings.get("weights")) and (
        old.settings["model"] == model.identity or old.model == model.label
    ):
        raise InputError(
            f"{job.options.exports / model.name} was exported with --weights {weights}, and this run has "
            "none. Give --weights again, or another --name"
        )


class _Update:
    def __init__(self, job: Job, staging: Path) -> None:
        self.job, self.staging = job, staging
        self.old = job.manifest or Manifest(model=job.model.label)
        self.results: dict[str, VariantResult] = {}
        self.manifest = Manifest(
            model=job.model.label,
            settings=to_settings(job.model, job.options),
            checkpoint=job.checkpoint,
            hashes=reuse.hashes(job),
            sample_outputs=job.sample_outputs(),
            opset=job.options.opset,
            versions=machine.versions(),
            signature=job.signature,
            data=job.splits.summary,
            folder=job.options.exports / job.model.name,
        )
        self.reuse = reuse.Reuse(job, self.old, self.manifest)

    def run(self, asked: list[Variant], timing: bool, only_onnx: bool) -> Exported:
        job, manifest = self.job, self.manifest
        self._carry_over()
        self.keeps_earlier = (
            bool(self.old.data and not self.old.data.random) and not job.has_data and not self.reuse.change
        )
        manifest.inspection = self._inspection()
        if not asked:
            tuned = [find_variant(result.name) for result in self.results.values() if result.batch]
            asked = default_variants(manifest.inspection, timing, only_onnx) + tuned
        shown = list(dict.fromkeys([find_variant(baseline_name(job)), *asked]))
        self._make(shown + [find_variant(ORT_FP32)] * any(not v.needs_module for v in shown), timing)
        job.rest()
        self._hand_down_range()
        manifest.variants = list(self.results.values())
        exported = Exported(job, manifest, [], self.staging)
        self._check(exported)
        names = [variant.name for variant in shown]
        exported.shown = [
            r.model_copy(deep=True) for name in names for r in manifest.variants if r.name == name
        ]
        manifest.variants = [result for result in manifest.variants if result.status != "unchecked"]
        manifest.failures = failures(exported.shown, job.options.variants)
        self._publish(exported)
        return exported

    def _carry_over(self) -> None:
        folder = self.job.exports.path
        for result in self.reuse.results():
            self.results[result.key] = result
            for name in files.owned([result]):
                link_or_copy(folder / name, self.staging / name)
            files.rename(result, self.staging, shippable=True)
            if result.batch and not result.oldest_onnxruntime:  # tuned before manifests had it
                result.oldest_onnxruntime = self.job.worker.call(
                    "harness.graph.compatibility:oldest_onnxruntime", self.staging / str(result.file)
                )

    def _inspection(self) -> Inspection | None:
        if reuse.unchanged(self.old, self.manifest, "model") and self.old.signature == self.job.signature:
            return self.old.inspection
        try:
            return inspect_job(self.job, with_data=False)
        except InputError:  # the report can do without its layer table
            return None

    def _make(self, wanted: list[Variant], timing: bool) -> None:
        present = {result.name for result in self.results.values()}
        missing = [variant for variant in dict.fromkeys(wanted) if variant.name not in present]
        for variant in missing:
            reason = obstacle(self.job, variant, timing)
            self.results[variant.name] = VariantResult(
                name=variant.name,
                status="skipped" if reason else "ok",
                reason=reason,
                precision=variant.precision,
            )
        if to_make := [variant for variant in missing if variant.file and self.results[variant.name].runs]:
            Maker(self.job, self.staging, self.results).make(to_make)

    def _hand_down_range(self) -> None:
        """A variant that is made from the FP32 file holds where that does."""
        if (fp32 := self.results.get(ORT_FP32)) is None or (size_range := fp32.size_range) is None:
            return
        for result in list(self.results.values()):
            if find_variant(result.name).needs_module or result.size_range == size_range or not result.runs:
                continue
            reads_sizes = size_range.lines or size_range.branches > 1
            if result.batch and reads_sizes and not size_range.is_like(result.size_range):
                self.reuse.reasons[result.key] = "it does not follow the model's branches on sizes"
                for name in files.owned([self.results.pop(result.key)]):
                    (self.staging / name).unlink()
            else:
                result.size_range, result.parity = size_range, None

    def _check(self, exported: Exported) -> None:
        job, baseline = self.job, self.results[baseline_name(self.job)]
        pending = [result for result in self.results.values() if result.runs and result.parity is None]
        for result in pending:
            if result.precision == "lower" and not job.has_data:
                result.leave_unchecked()
                for name in files.owned([result]):
                    shutil.move(self.staging / name, job.scratch / name)
        if pending:
            progress.step(f"Checking parity on {len(job.splits.test):,} test samples")
            reference = exported.contender(baseline)
            if job.model.onnx:  # the user's own file, so that a conversion is checked too
                own = VariantResult(name=job.model.onnx.name, status="ok")
                reference = Contender(own, reference.loader, Target(job.runnable), reference.weight_bytes)
            others = [exported.contender(result) for result in pending if result is not reference.result]
            batches = proving_batches(job.signature, job.splits.test, job.facts.weight_bytes)
            checker = Checker(reference, job.splits.test, job.signature, job.options)
            checker.check_all(others, batches)
            locate_mismatches(job, others, checker.mismatched, self._fp32_if_sound())
        for result in self.results.values():
            if result.status in ("rejected", "failed") and (self.staging / str(result.file)).exists():
                files.rename(result, self.staging, shippable=False)

    def _fp32_if_sound(self) -> Path | None:
        fp32 = self.results.get(ORT_FP32)
        return self.staging / str(fp32.file) if fp32 and fp32.status == "ok" else None

    def _publish(self, exported: Exported) -> None:
        job, manifest = self.job, self.manifest
        if self.keeps_earlier:
            # A run with no data must not replace files that were checked on real data.
            exported.folder = Path(shutil.move(self.staging, job.scratch / "export"))
            return
        exported.folder = job.exports.path
        manifest.set_aside, manifest.oldest_onnxruntime = self.old.set_aside, manifest.newest_need()
        if manifest.model_dump() != self.old.model_dump() or not all(
            (job.exports.path / name).exists() and (job.exports.path / name).samefile(self.staging / name)
            for name in files.owned(manifest.variants)
        ):
            tuned = {
                result.key: "it can no longer be checked" for result in self.old.variants if result.batch
            }
            reasons = tuned | self.reuse.reasons
            exported.notes += publish(job.exports, self.staging, job.manifest, manifest, reasons)
