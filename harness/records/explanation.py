"""reports/NAME/explain.json: where a variant loses time and accuracy."""

from typing import ClassVar, Literal

from pydantic import BaseModel

from harness.records.base import Stored

Fault = Literal[
    "float-layer", "unfused-quantize", "layout", "slow-convolution", "memory-bound", "call-overhead",
    "denormals",
]  # fmt: skip


class LayerCost(BaseModel):
    name: str
    macs: int = 0
    fp32_us: float = 0
    fp32_kernel: str = ""
    variant_us: float = 0
    variant_kernel: str = ""
    gmacs_per_second: float | None = None
    share_of_peak: float | None = None
    sqnr_db: float | None = None  # of this layer's output, with the error of all before it
    alone_sqnr_db: float | None = None  # of the model's output, with this layer alone quantized


class Finding(BaseModel):
    fault: Fault
    layers: list[str]
    cost_us: float
    share: float
    message: str


class Explanation(Stored):
    """What `explain` returns."""

    file_name: ClassVar[str] = "explain.json"
    model: str
    variant: str
    batch: int
    threads: int
    fp32_us: float
    variant_us: float
    peak_gmacs_per_second: dict[str, float]
    layers: list[LayerCost]
    findings: list[Finding]
    accuracy_culprits: list[str] = []

    def rescale(self, fp32_us: float, variant_us: float) -> None:
        """To better measured times of the same calls. Each layer keeps its share."""
        factor, fp32_factor = variant_us / self.variant_us, fp32_us / self.fp32_us
        self.fp32_us, self.variant_us = fp32_us, variant_us
        for layer in self.layers:
            layer.fp32_us, layer.variant_us = layer.fp32_us * fp32_factor, layer.variant_us * factor
            if layer.gmacs_per_second and layer.share_of_peak:
                layer.gmacs_per_second /= factor
                layer.share_of_peak /= factor
        for finding in self.findings:
            finding.cost_us *= fp32_factor if finding.fault == "denormals" else factor
