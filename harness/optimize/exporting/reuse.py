"""Tells what in an earlier export is still true."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import cloudpickle
import numpy as np

from harness.core import Budget, VariantError, machine, progress
from harness.core.options import Options
from harness.core.storage import value_hash
from harness.core.workers.process import Worker
from harness.evaluate.parity.check import FEWEST_SAMPLES, proving_batches
from harness.inputs.data.samples import digest
from harness.inputs.data.variations import Variations
from harness.inputs.stages import Model, ModelData, Workspace
from harness.optimize.exporting import evidence, files
from harness.optimize.exporting.build_job import calibration_count
from harness.records import Hashes, Manifest, VariantResult
from harness.runtimes.base import Target
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant, variant_names

FILE_LIBRARIES = ("harness", "torch", "onnx", "onnxscript", "onnxruntime")
ACROSS_VERSIONS = 1e-5  # of the outputs' scale
EVIDENCE_VALUES = Budget(2**25, FEWEST_SAMPLES, 20_000)  # bytes of inputs, or of outputs
EVIDENCE_WEIGHTS = Budget(2**30, FEWEST_SAMPLES, 20_000)  # bytes of weights times samples


def hashes(model: Model, data: ModelData) -> Hashes:
    options, versions = model.options, machine.versions()
    tensors = [tensor.model_dump(exclude_defaults=True) for tensor in data.signature.inputs]
    libraries = [versions.get(name) for name in FILE_LIBRARIES]
    calibration = data.splits.train.first(calibration_count(model, data))
    tolerances = options.atol, options.min_sqnr, options.max_drop, options.max_class_drop
    rules = *tolerances, data.signature.output_kinds, data.signature.task
    metric = options.metric and digest(cloudpickle.dumps(options.metric)).hex()
    return Hashes(
        source=model.facts.fingerprint,
        model=value_hash(model.facts.fingerprint, tensors, options.opset, libraries),
        calibration=value_hash(calibration.hash, options.keep_float, versions),
        check=value_hash(data.splits.test.hash, rules, metric, machine.processor()[0], versions),
    )


def unchanged(old: Manifest, new: Manifest, part: Literal["model", "calibration", "check"]) -> bool:
    """Whether the hashes say that the model is the same, and that part too."""
    same = old.hashes and all(
        getattr(old.hashes, each) == getattr(new.hashes, each) for each in ("model", part)
    )
    return bool(same) and _same_outputs(old, new)


def _same_outputs(old: Manifest, new: Manifest) -> bool:
    before, after = old.sample_outputs, new.sample_outputs
    tolerance = ACROSS_VERSIONS * np.abs(after).max(initial=0)
    return len(before) == len(after) and np.allclose(before, after, rtol=0, atol=tolerance)


class Kept(NamedTuple):
    result: VariantResult
    proven: bool  # or else it needs a new check


class Reuse:
    """Hashes say what may be reused. A file is reused only once it has also matched the live model."""

    def __init__(
        self, workspace: Workspace, model: Model, data: ModelData, old: Manifest, new: Manifest
    ) -> None:
        self.workers, self.folder = workspace.workers, workspace.exports.path
        self.model, self.data, self.old, self.new = model, data, old, new
        self._evidence: dict[str, str | None] = {}
        self._reference_worker: Worker | None = None

    def _mismatch(self, result: VariantResult) -> str | None:
        if result.key not in self._evidence:
            target = Target(self.folder / str(result.file), call=result.call)
            loader = find_variant(result.name).loader
            try:
                worker = self._with_reference()
                self._evidence[result.key] = worker.call(evidence.mismatch, loader, target, result)
            except VariantError as error:
                self._evidence[result.key] = str(error)
        return self._evidence[result.key]

    def _with_reference(self) -> Worker:
        if (worker := self.workers.main) is self._reference_worker:  # another one, after a crash
            return worker
        signature, test = self.data.signature, self.data.splits.test
        weight_bytes = self.model.facts.weight_bytes
        sample_bytes = max(test.sample_bytes, signature.output_bytes)
        split = test.first(min(EVIDENCE_VALUES.count(sample_bytes), EVIDENCE_WEIGHTS.count(weight_bytes)))
        size = proving_batches(signature, split, weight_bytes)[0]
        batches = split.batches(size, bool(signature.fixed_batch))
        tolerances = Options(atol=self.model.options.atol, min_sqnr=self.model.options.min_sqnr)
        variations = Variations(split, signature, weight_bytes)
        worker.call(evidence.run_reference, *self.model.reference, list(batches), variations, tolerances)
        self._reference_worker = worker
        return worker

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
        exact = [r for r in self._intact if r.file and r.is_fp32 and r.status == "ok" and not r.is_tuned]
        if witness := min(exact, key=lambda result: result.name != ORT_FP32.name, default=None):
            found = self._mismatch(witness)
            return found and f"the model no longer computes what {witness.file} does: {found}"
        return None if _same_outputs(self.old, self.new) else "the model's outputs have changed"

    def _why_not(self, tuned: VariantResult) -> str | None:
        if self.change:
            return self.change
        if self.old.opset != self.new.opset:
            return f"it was tuned at opset {self.old.opset}"
        if tuned.is_fp32:
            return None
        if not self.model.has_data:
            return "there is no data to check it on"
        if not set(self.model.options.keep_float or ()) <= set(tuned.recipe.get("keep_float", ())):
            return "it quantizes a layer that --keep-float names"
        return None

    @cached_property
    def reasons(self) -> dict[str, str]:
        """Why each tuned file cannot stay."""
        return {r.key: reason for r in self._intact if r.is_tuned and (reason := self._why_not(r))}

    def _tuned(self) -> Iterator[Kept]:
        """These take minutes, so they outlast any change that leaves the function as it was."""
        for result in self._intact:
            if result.is_tuned and result.key not in self.reasons:
                same_check = unchanged(self.old, self.new, "check")
                yield Kept(result, same_check and (result.status != "ok" or not self._mismatch(result)))

    def _built(self) -> Iterator[Kept]:
        old, new = self.old, self.new
        if not unchanged(old, new, "model"):
            return
        if self.change:
            progress.step(f"Exporting again: {self.change}")
            return
        same_calibration, same_check = unchanged(old, new, "calibration"), unchanged(old, new, "check")
        for result in old.variants:
            lasts = result.lasting and not result.is_fp32 and same_calibration
            if lasts and result.name not in (self.model.options.variants or ()):  # naming it tries again
                yield Kept(result, True)
        for result in self._intact:
            if result.is_tuned or not (same_calibration or (self.model.has_data and result.is_fp32)):
                continue
            if result.file and result.status != "ok" and result.is_fp32:
                continue  # nothing could show that a wrong file is still this model's
            if result.file and result.status == "ok" and (found := self._mismatch(result)):
                progress.step(f"{result.file} no longer matches the model: {found}")
                continue
            yield Kept(result, same_check)

    def kept(self) -> list[Kept]:
        return [*self._built(), *self._tuned()]
