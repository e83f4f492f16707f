"""Brings the export folder up to date: reuse what is still true, make and check the rest, then publish."""

import contextlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle
import numpy as np

from harness import progress
from harness.analysis.inspection import inspect_job
from harness.data.samples import digest
from harness.errors import InputError
from harness.exporting import files
from harness.exporting.making import Maker, calibration_count
from harness.job.job import Job
from harness.job.settings import to_settings
from harness.measure import machine
from harness.measure.lanes import Contender
from harness.parity.check import Checker, proving_batches
from harness.records.manifest import Hashes, Manifest
from harness.records.training import Training
from harness.records.variants import VariantResult
from harness.runtimes import registry
from harness.runtimes.base import FP32_FILE, Target, Variant
from harness.runtimes.registry import EAGER, ORT_DYNAMIC, ORT_FP32, find_variant
from harness.storage import link_or_copy, value_hash
from harness.training.checkpoints import needs_checkpoint, score_checkpoint, use_checkpoint

MOSTLY_MATRIX_PRODUCTS = 0.5
FILE_LIBRARIES = ("harness", "torch", "onnx", "onnxscript", "onnxruntime")


@dataclass
class Exported:
    job: Job
    manifest: Manifest
    shown: list[VariantResult]  # the variants that were asked for, the baseline first
    folder: Path
    training: Training | None = None  # where the checkpoint is another than before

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
        before = files.owned(self.manifest.variants)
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
            self.manifest.write(staging)
            self.job.exports.publish(set(before) - set(files.owned(self.manifest.variants)))


def baseline_name(job: Job) -> str:
    return ORT_FP32 if job.model.onnx else EAGER


def failures(variants: Iterable[VariantResult], named: Iterable[str] | None) -> list[str]:
    """A default lower-precision variant that fails is a finding, and not a failure of the run."""
    return [
        f"{variant.key} {'was rejected' if variant.status == 'rejected' else 'failed'}: {variant.reason}"
        for variant in variants
        if variant.status in ("rejected", "failed")
        and (variant.precision == "fp32" or variant.name in (named or ()))
    ]


def bring_up_to_date(
    job: Job, names: list[str] | None, timing: bool = False, only_onnx: bool = False
) -> Exported:
    """`names` is None for the default variants, which with `timing` include those that have no file."""
    asked = [find_variant(name) for name in names or ()]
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


class _Update:
    def __init__(self, job: Job, staging: Path) -> None:
        self.job, self.staging = job, staging
        self.old = job.manifest or Manifest(model=job.model.label)
        self.results: dict[str, VariantResult] = {}
        self.manifest = Manifest(
            model=job.model.label,
            settings=to_settings(job.model, job.options),
            checkpoint=job.checkpoint,
            hashes=self._hashes(),
            sample_outputs=job.sample_outputs(),
            opset=job.options.opset,
            versions=machine.versions(),
            signature=job.signature,
            data=job.splits.summary,
            folder=job.options.exports / job.model.name,
        )

    def _hashes(self) -> Hashes:
        job, options, versions = self.job, self.job.options, machine.versions()
        tensors = [tensor.model_dump() for tensor in job.signature.inputs]
        libraries = [versions.get(name) for name in FILE_LIBRARIES]
        model = value_hash(job.facts.fingerprint, tensors, options.opset, libraries)
        rules = (options.atol, options.min_sqnr, options.max_drop, job.signature.output_kinds)
        metric = options.metric and digest(cloudpickle.dumps(options.metric)).hex()
        return Hashes(
            source=job.facts.fingerprint,
            model=model,
            calibration=value_hash(
                job.splits.train.first(calibration_count(job)).hash, options.keep_float, versions
            ),
            check=value_hash(job.splits.test.hash, rules, metric, machine.processor()[0], versions),
        )

    def _same(self, part: str) -> bool:
        old, new = self.old.sample_outputs, self.manifest.sample_outputs
        return (
            self.old.hashes is not None
            and all(getattr(self.old.hashes, p) == getattr(self.manifest.hashes, p) for p in ("model", part))
            and len(old) == len(new)
            and np.allclose(old, new, rtol=0, atol=1e-5 * np.abs(new).max(initial=0))
        )

    def run(self, asked: list[Variant], timing: bool, only_onnx: bool) -> Exported:
        job, manifest = self.job, self.manifest
        self._reuse()
        same_data = self._same("check") and self._same("calibration")
        manifest.inspection = self.old.inspection
        if not same_data or self.old.signature != job.signature:
            manifest.inspection = None
            with contextlib.suppress(InputError):  # the report can do without its layer table
                manifest.inspection = inspect_job(job, with_data=False)
        shown = self._shown(asked, timing, only_onnx)
        wanted = shown + [find_variant(ORT_FP32)] * any(not variant.needs_module for variant in shown)
        self._make([v for v in dict.fromkeys(wanted) if v.name not in self.results], timing)
        job.rest()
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

    def _reuse(self) -> None:
        for result in self.old.variants if self._same("model") else ():
            calibrated = result.precision == "lower" and result.batch is None
            if not result.runs or result.name not in registry.variant_names() or result.parity is None:
                continue
            if (calibrated or not self.job.has_data) and not self._same("calibration"):
                continue
            if files.is_intact(result, self.job.exports.path):
                result = self.results[result.key] = result.model_copy(deep=True)
                result.parity = result.parity if self._same("check") else None
                for name in files.owned([result]):
                    link_or_copy(self.job.exports.path / name, self.staging / name)
                files.rename(result, self.staging, shippable=True)

    def _shown(self, asked: list[Variant], timing: bool, only_onnx: bool) -> list[Variant]:
        if not asked:
            asked = [variant for variant in registry.BY_DEFAULT if timing or variant.file]
            asked = [variant for variant in asked if not (only_onnx and variant.needs_module)]
            inspection = self.manifest.inspection
            if inspection and inspection.matrix_mac_share > MOSTLY_MATRIX_PRODUCTS:
                asked.append(find_variant(ORT_DYNAMIC))
            asked += [find_variant(r.name) for r in self.results.values() if r.batch is not None]
        return list(dict.fromkeys([find_variant(baseline_name(self.job)), *asked]))

    def _obstacle(self, variant: Variant, timing: bool) -> str | None:
        job = self.job
        if variant.needs_module and job.model.onnx:
            return "an ONNX file has no PyTorch module to run"
        if variant.name in registry.TUNED.values():
            return (
                registry.missing_package(variant)
                or "nothing has been tuned for this model; run harness tune first"
            )
        if variant.precision == "lower" and variant.builder and not len(job.splits.train):
            if job.has_data and variant.name != ORT_DYNAMIC:
                return "it needs --data to calibrate on"
            if not job.has_data and not timing:
                return "it needs --data to be checked"
        return registry.missing_package(variant)

    def _make(self, variants: list[Variant], timing: bool) -> None:
        to_build = []
        for variant in variants:
            if variant.name in registry.TUNED.values() and any(
                r.name == variant.name for r in self.results.values()
            ):
                continue
            reason = self._obstacle(variant, timing)
            self.results[variant.name] = VariantResult(
                name=variant.name,
                status="skipped" if reason else "ok",
                reason=reason,
                precision=variant.precision,
            )
            to_build += [variant] if variant.builder and not reason else []
        if to_build:
            Maker(self.job, self.staging, self.results).make(to_build)
        for variant in variants:
            result = self.results.get(variant.name)
            if (
                result
                and result.runs
                and variant.file == FP32_FILE
                and not (self.staging / FP32_FILE).exists()
            ):
                result.status, result.reason = "failed", f"it needs {FP32_FILE}, which could not be made"

    def _check(self, exported: Exported) -> None:
        job, baseline = self.job, self.results[baseline_name(self.job)]
        pending = [result for result in self.results.values() if result.runs and result.parity is None]
        for result in pending:
            if result.precision == "lower" and not job.has_data:
                result.status, result.reason = "unchecked", "timed on random inputs; give --data to check it"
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
            Checker(reference, job.splits.test, job.signature, job.options).check_all(others, batches)
        for result in self.results.values():
            if result.status in ("rejected", "failed") and (self.staging / str(result.file)).exists():
                files.rename(result, self.staging, shippable=False)

    def _publish(self, exported: Exported) -> None:
        job, manifest = self.job, self.manifest
        if not job.has_data and self._same("model") and self.old.data and not self.old.data.random:
            # A run with no data must not replace files that were checked on real data.
            exported.folder = Path(shutil.move(self.staging, job.scratch / "export"))
            return
        exported.folder = job.exports.path
        if manifest.model_dump() != self.old.model_dump() or not all(
            (job.exports.path / name).exists() and (job.exports.path / name).samefile(self.staging / name)
            for name in files.owned(manifest.variants)
        ):
            manifest.write(self.staging)
            job.exports.publish(remove=files.owned(self.old.variants))
