"""Records of one variant: its file, and how closely it follows the reference."""

from typing import Any, Literal

from pydantic import BaseModel

from harness.records.size_range import SizeRange

Status = Literal["ok", "rejected", "unchecked", "skipped", "failed"]
EXACT_DB = 200.0  # JSON has no infinity


class ClassChange(BaseModel):
    """Without labels, the reference's clear answers stand for them."""

    index: int
    samples: int
    reference_recall: float
    recall: float


class Magnitude(BaseModel):
    """Of one of the reference's outputs."""

    largest: float
    mean_square: float


class Parity(BaseModel):
    passed: bool
    max_abs_error: float | None = None
    sqnr_db: float | None = None
    top1_agreement: float | None = None
    mean_cosine: float | None = None
    min_cosine: float | None = None
    accuracy: float | None = None
    accuracy_change: float | None = None  # a fraction, with its paired 95% interval
    accuracy_change_low: float | None = None
    accuracy_change_high: float | None = None
    undecided: bool = False  # the interval reaches past the allowed drop on one side only
    metric: float | None = None
    metric_change: float | None = None
    class_changes: list[ClassChange] = []  # those whose recall changes most
    magnitudes: dict[str, Magnitude] = {}  # over the split; a few samples are judged on this scale
    varied_inputs: int = 0  # how many batches made to differ from the samples were checked
    first_difference: str | None = None  # the layer at which a rejected file leaves the reference
    samples: dict[int, int] = {}  # how many were checked at each batch size
    failures: list[str] = []


class Kernels(BaseModel):
    """The convolutions and matrix products that really run, counted by kernel."""

    integer: dict[str, int] = {}
    floating: dict[str, int] = {}


class VariantResult(BaseModel):
    name: str
    status: Status
    reason: str | None = None
    lasting: bool = False  # a failure that the same inputs would repeat, unlike a crash or a hang
    precision: Literal["fp32", "lower"] = "fp32"
    file: str | None = None
    side_files: list[str] = []
    sha256: str | None = None
    size_bytes: int | None = None
    accuracy: float | None = None
    parity: Parity | None = None
    size_range: SizeRange | None = None
    oldest_onnxruntime: str | None = None
    recipe: dict[str, Any] = {}
    kernels: Kernels | None = None
    seconds_per_sample: float | None = None  # a rough figure from the parity check, for planning only
    load_ms: float | None = None
    first_result_ms: float | None = None
    compile_ms: float | None = None
    peak_memory_bytes: int | None = None
    model_memory_bytes: int | None = None  # beyond the runtime's own
    # A tuned file serves one batch size and thread count. Results list those files under one variant.
    batch: int | None = None
    threads: int | None = None
    tuned_files: list["VariantResult"] = []

    @property
    def key(self) -> str:
        return self.name if self.batch is None else f"{self.name}-b{self.batch}-t{self.threads}"

    @property
    def runs(self) -> bool:
        return self.status in ("ok", "rejected", "unchecked")

    def serves(self, cell: tuple[int, int]) -> bool:
        """Whether it is meant for this batch size and thread count."""
        return self.batch is None or (self.batch, self.threads) == cell

    def at(self, batch: int, threads: int) -> "VariantResult":
        return next((f for f in self.tuned_files if (f.batch, f.threads) == (batch, threads)), self)

    def leave_unchecked(self) -> None:
        self.status, self.reason = "unchecked", "timed on random inputs; give --data to check it"

    def record_parity(self, parity: Parity) -> None:
        self.parity, self.accuracy = parity, parity.accuracy
        self.status = "ok" if parity.passed else "rejected"
        self.reason = "; ".join(filter(None, [*parity.failures, parity.first_difference])) or None
