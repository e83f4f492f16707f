"""Which variants a run takes."""

from harness.inputs.stages import Model, ModelData
from harness.records import Inspection
from harness.runtimes.base import Variant
from harness.runtimes.onnxruntime import ORT_DYNAMIC
from harness.runtimes.registry import missing_package, own_variants

MOSTLY_MATRIX_PRODUCTS = 0.5


def default_variants(inspection: Inspection | None, timing: bool, only_onnx: bool) -> list[Variant]:
    """Those that have no file matter only to a run that times them."""
    usual = [variant for variant in own_variants() if variant.by_default]
    variants = [v for v in usual if (timing or v.file) and not (only_onnx and v.needs_module)]
    if inspection and inspection.matrix_mac_share > MOSTLY_MATRIX_PRODUCTS:
        variants.append(ORT_DYNAMIC)
    return variants


def obstacle(model: Model, data: ModelData, variant: Variant, timing: bool) -> str | None:
    """Why the variant has to be skipped."""
    if variant.needs_module and model.onnx:
        return "an ONNX file has no PyTorch module to run"
    if missing := missing_package(variant):
        return missing
    if variant.tuned_file:
        return "nothing has been tuned for this model; run harness tune first"
    if variant.precision != "fp32" and variant.builder and not len(data.splits.train):
        if model.has_data and variant.calibrates:
            return "it needs --data to calibrate on"
        if not model.has_data and not timing:
            return "it needs --data to be checked"
    return None
