"""Tells what in an earlier export is still true."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import cloudpickle
import numpy as np

from harness.data.samples import digest
from harness.exporting import files
from harness.exporting.making import calibration_count
from harness.job.job import Job
from harness.measure import machine
from harness.records.manifest import Hashes, Manifest
from harness.records.variants import VariantResult
from harness.runtimes.registry import variant_names
from harness.storage import value_hash

FILE_LIBRARIES = ("harness", "torch", "onnx", "onnxscript", "onnxruntime")


def hashes(job: Job) -> Hashes:
    options, versions = job.options, machine.versions()
    tensors = [tensor.model_dump() for tensor in job.signature.inputs]
    libraries = [versions.get(name) for name in FILE_LIBRARIES]
    calibration = job.splits.train.first(calibration_count(job))
    rules = (options.atol, options.min_sqnr, options.max_drop, job.signature.output_kinds)
    metric = options.metric and digest(cloudpickle.dumps(options.metric)).hex()
    return Hashes(
        source=job.facts.fingerprint,
        model=value_hash(job.facts.fingerprint, tensors, options.opset, libraries),
        calibration=value_hash(calibration.hash, options.keep_float, versions),
        check=value_hash(job.splits.test.hash, rules, metric, machine.processor()[0], versions),
    )


def unchanged(old: Manifest, new: Manifest, part: Literal["model", "calibration", "check"]) -> bool:
    """Whether the model is the same, and that part too."""
    before, after = old.sample_outputs, new.sample_outputs
    return (
        old.hashes is not None
        and all(getattr(old.hashes, each) == getattr(new.hashes, each) for each in ("model", part))
        and len(before) == len(after)
        and np.allclose(before, after, rtol=0, atol=1e-5 * np.abs(after).max(initial=0))
    )


def _fits(result: VariantResult, job: Job, same_calibration: bool) -> bool:
    if result.precision == "lower" and result.batch is not None:  # tuned, which is too slow to repeat lightly
        kept_float = set(job.options.keep_float or ()) <= set(result.recipe.get("keep_float", ()))
        return same_calibration or (job.has_data and kept_float)
    return same_calibration or (job.has_data and result.precision == "fp32")


def reusable(job: Job, old: Manifest, new: Manifest, folder: Path) -> Iterator[VariantResult]:
    """Copies of the results whose files can stay. Those that need a new check come without their parity."""
    if not unchanged(old, new, "model"):
        return
    same_calibration, same_check = unchanged(old, new, "calibration"), unchanged(old, new, "check")
    known = variant_names()
    for result in old.variants:
        usable = result.runs and result.parity is not None and result.name in known
        if result.lasting and result.precision == "lower":
            if same_calibration and result.name not in (job.options.variants or ()):  # naming it tries again
                yield result
        elif usable and _fits(result, job, same_calibration) and files.is_intact(result, folder):
            yield result.model_copy(deep=True, update={} if same_check else {"parity": None})
