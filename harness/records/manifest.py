"""exports/NAME/manifest.json: what each file was made from, and how it checked out."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from harness.records.base import Stored
from harness.records.model import DataSummary, Inspection, Signature
from harness.records.variants import VariantResult


def version_order(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]


class Hashes(BaseModel):
    source: str  # the model's code and weights
    model: str  # those, its inputs, the opset and library versions: what FP32 files depend on
    calibration: str  # what INT8 files depend on besides
    check: str  # what parity depends on besides


class SetAside(BaseModel):
    file: str  # where it now lies, from the export folder
    reason: str

    def describe(self, folder: Path | None) -> str:
        return f"{Path(self.file).name} was set aside as {Path(folder or '', self.file)}: {self.reason}."


class Manifest(Stored):
    """What `export` returns. After `train` alone it names only the checkpoint and its data."""

    file_name: ClassVar[str] = "manifest.json"
    model: str
    settings: dict[str, Any] = {}  # options that a later command without --data goes on with
    checkpoint: str | None = None
    preprocessing_file: str | None = None
    hashes: Hashes | None = None
    sample_outputs: list[float] = []  # on fixed inputs, to notice a change that no hash shows
    opset: int | None = None
    versions: dict[str, str] = {}
    signature: Signature | None = None
    data: DataSummary | None = None
    inspection: Inspection | None = None
    variants: list[VariantResult] = []
    oldest_onnxruntime: str | None = None  # that loads every ONNX file here which passed
    set_aside: list[SetAside] = []
    failures: list[str] = []  # what makes the exit status 1
    folder: Path | None = Field(default=None, exclude=True)

    def newest_need(self) -> str | None:
        """The oldest onnxruntime that loads all the files which passed."""
        needs = [v.oldest_onnxruntime for v in self.variants if v.status == "ok" and v.oldest_onnxruntime]
        return max(needs, key=version_order, default=None)

    def variant(self, name: str) -> VariantResult | None:
        return next((variant for variant in self.variants if variant.name == name), None)
