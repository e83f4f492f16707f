"""Which variants a run takes, and which of their faults make it fail."""

from collections.abc import Iterable

from harness.job.job import Job
from harness.records.model import Inspection
from harness.records.variants import VariantResult
from harness.runtimes import registry
from harness.runtimes.base import Variant
from harness.runtimes.registry import EAGER, ORT_DYNAMIC, ORT_FP32, find_variant

MOSTLY_MATRIX_PRODUCTS = 0.5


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


def default_variants(inspection: Inspection | None, timing: bool, only_onnx: bool) -> list[Variant]:
    """Those that have no file matter only to a run that times them."""
    variants = [v for v in registry.BY_DEFAULT if (timing or v.file) and not (only_onnx and v.needs_module)]
    if inspection and inspection.matrix_mac_share > MOSTLY_MATRIX_PRODUCTS:
        variants.append(find_variant(ORT_DYNAMIC))
    return variants


def obstacle(job: Job, variant: Variant, timing: bool) -> str | None:
    """Why the variant has to be skipped."""
    if variant.needs_module and job.model.onnx:
        return "an ONNX file has no PyTorch module to run"
    if missing := registry.missing_package(variant):
        return missing
    if variant.name in registry.TUNED.values():
        return "nothing has been tuned for this model; run harness tune first"
    if variant.precision == "lower" and variant.builder and not len(job.splits.train):
        if job.has_data and variant.name != ORT_DYNAMIC:
            return "it needs --data to calibrate on"
        if not job.has_data and not timing:
            return "it needs --data to be checked"
    return None
