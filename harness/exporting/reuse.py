"""Tells what in an earlier export is still true."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import cloudpickle
import numpy as np

from harness import progress
from harness.budget import Budget
from harness.data.samples import digest
from harness.data.variations import Variations
from harness.errors import VariantError
from harness.exporting import files
from harness.exporting.making import calibration_count
from harness.job.job import Job
from harness.measure import machine
from harness.options import Options
from harness.parity.check import FEWEST_SAMPLES, proving_batches
from harness.records.manifest import Hashes, Manifest
from harness.records.variants import VariantResult
from harness.runtimes.base import Target
from harness.runtimes.registry import ORT_FP32, find_variant, variant_names
from harness.storage import value_hash

FILE_LIBRARIES = ("harness", "torch", "onnx", "onnxscript", "onnxruntime")
ACROSS_VERSIONS = 1e-5  # of the outputs' scale
EVIDENCE_VALUES = Budget(2**25, FEWEST_SAMPLES, 20_000)  # bytes of inputs, or of outputs
EVIDENCE_WEIGHTS = Budget(2**30, FEWEST_SAMPLES, 20_000)  # bytes of weights times samples


def hashes(job: Job) -> Hashes:
    options, versions = job.options, machine.versions()
    tensors = [tensor.model_dump() for tensor in job.signature.inputs]
    libraries = [versions.get(name) for name in FILE_LIBRARIES]
    calibration = job.splits.train.first(calibration_count(job))
    rules = (
        options.atol,
        options.min_sqnr,
        options.max_drop,
        options.max_class_drop,
        job.signature.output_kinds,
    )
    metric = options.metric and digest(cloudpickle.dumps(options.metric)).hex()
    return Hashes(
        source=job.facts.fingerprint,
        model=value_hash(job.facts.fingerprint, tensors, options.opset, libraries),
        calibration=value_hash(calibration.hash, options.keep_float, versions),
        check=value_hash(job.splits.test.hash, rules, metric, machine.processor()[0], versions),
    )


def unchanged(old: Manifest, new: Manifest, part: Literal["model", "calibration", "check"]) -> bool:
    """Whether the hashes say that the model is the same, and that part too."""
    return (
        old.hashes is not None
        and all(getattr(old.hashes, each) == getattr(new.hashes, each) for each in ("model", part))
        and _same_outputs(old, new)
    )


def _same_outputs(old: Manifest, new: Manifest) -> bool:
    before, after = old.sample_outputs, new.sample_outputs
    tolerance = ACROSS_VERSIONS * np.abs(after).max(initial=0)
    return len(before) == len(after) and np.allclose(before, after, rtol=0, atol=tolerance)


class Reuse:
    """Hashes say what may be reused. A file is reused only once it has also matched the live model."""

    def __init__(self, job: Job, old: Manifest, new: Manifest) -> None:
        self.job, self.old, self.new, self.folder = job, old, new, job.exports.path
        self.reasons: dict[str, str] = {}  # why each tuned file cannot stay
        self._evidence: dict[str, str | None] = {}
        self._reference_worker: object = None

    def _mismatch(self, result: VariantResult) -> str | None:
        if result.key not in self._evidence:
            try:
                self._run_reference()
                target, loader = Target(self.folder / str(result.file)), find_variant(result.name).loader
                found = self.job.worker.call("harness.exporting.evidence:mismatch", loader, target, result)
            except VariantError as error:
                found = str(error)
            self._evidence[result.key] = found
        return self._evidence[result.key]

    def _run_reference(self) -> None:
        job = self.job
        if self._reference_worker is job.worker:  # another one, after a crash
            return
        sample_bytes = max(job.splits.test.sample_bytes, job.signature.output_bytes)
        count = min(EVIDENCE_VALUES.count(sample_bytes), EVIDENCE_WEIGHTS.count(job.facts.weight_bytes))
        split, fixed = job.splits.test.first(count), job.signature.fixed_batch
        batches = split.batches(proving_batches(job.signature, split, job.facts.weight_bytes)[0], bool(fixed))
        tolerances = Options(atol=job.options.atol, min_sqnr=job.options.min_sqnr)
        job.worker.call(
            "harness.exporting.evidence:run_reference",
            *(
                *job.reference,
                list(batches),
                Variations(split, job.signature, job.facts.weight_bytes),
                tolerances,
            ),
        )
        self._reference_worker = job.worker

    @cached_property
    def _intact(self) -> list[VariantResult]:
        known = variant_names()
        usable = [r for r in self.old.variants if r.runs and r.parity is not None and r.name in known]
        return [result for result in usable if files.is_intact(result, self.folder)]

    @cached_property
    def change(self) -> str | None:
        """How the model's function differs from the one that was exported, if it does."""
        before, after = self.old.signature, self.new.signature
        if not before or not after or before.free_axes != after.free_axes:
            return "the model's inputs have changed"
        exact = [
            r for r in self._intact if r.file and r.precision == "fp32" and r.status == "ok" and not r.batch
        ]
        if witness := min(exact, key=lambda result: result.name != ORT_FP32, default=None):
            found = self._mismatch(witness)
            return found and f"the model no longer computes what {witness.file} does: {found}"
        return None if _same_outputs(self.old, self.new) else "the model's outputs have changed"

    def _why_not(self, tuned: VariantResult) -> str | None:
        options = self.job.options
        if self.change:
            return self.change
        if self.old.opset != self.new.opset:
            return f"it was tuned at opset {self.old.opset}"
        if tuned.precision == "lower" and not self.job.has_data:
            return "there is no data to check it on"
        if tuned.precision == "lower" and not set(options.keep_float or ()) <= set(
            tuned.recipe.get("keep_float", ())
        ):
            return "it quantizes a layer that --keep-float names"
        return None

    def _tuned(self) -> Iterator[VariantResult]:
        """These take minutes, so they outlast any change that leaves the function as it was."""
        for result in self._intact:
            if result.batch is None:
                continue
            if reason := self._why_not(result):
                self.reasons[result.key] = reason
                continue
            proven = unchanged(self.old, self.new, "check") and (
                result.status != "ok" or not self._mismatch(result)
            )
            yield result.model_copy(deep=True, update={} if proven else {"parity": None})

    def _built(self) -> Iterator[VariantResult]:
        job, old, new = self.job, self.old, self.new
        if not unchanged(old, new, "model"):
            return
        if self.change:
            progress.step(f"Exporting again: {self.change}")
            return
        same_calibration, same_check = unchanged(old, new, "calibration"), unchanged(old, new, "check")
        for result in old.variants:
            lasts = result.lasting and result.precision == "lower" and same_calibration
            if lasts and result.name not in (job.options.variants or ()):  # naming it tries again
                yield result
        for result in self._intact:
            if result.batch is not None or not (
                same_calibration or (job.has_data and result.precision == "fp32")
            ):
                continue
            if result.file and result.status != "ok" and result.precision == "fp32":
                continue  # nothing could show that a wrong file is still this model's
            if result.file and result.status == "ok" and (found := self._mismatch(result)):
                progress.step(f"{result.file} no longer matches the model: {found}")
                continue
            yield result.model_copy(deep=True, update={} if same_check else {"parity": None})

    def results(self) -> list[VariantResult]:
        """Copies of the results whose files can stay. Those that need a new check have no parity."""
        return [*self._built(), *self._tuned()]
