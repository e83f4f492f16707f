"""Records of one variant: its file, and how closely it follows the reference."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, model_validator

from harness.core import HarnessError, Precision, Unavailable
from harness.records.size_range import SizeRange
from harness.records.task import SampleChange, TaskMetric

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
    task_metric: TaskMetric | None = None
    max_abs_error: float | None = None
    sqnr_db: float | None = None
    top1_agreement: float | None = None
    mean_cosine: float | None = None
    min_cosine: float | None = None
    neighbour_overlap: float | None = None  # of each sample's ten nearest
    accuracy: float | None = None
    accuracy_change: float | None = None  # a fraction, with its paired 95% interval
    accuracy_change_low: float | None = None
    accuracy_change_high: float | None = None
    undecided: bool = False  # the interval reaches past the allowed drop on one side only
    metric: float | None = None
    metric_change: float | None = None
    class_changes: list[ClassChange] = []  # those whose recall changes most
    sample_changes: list[SampleChange] = []
    magnitudes: dict[str, Magnitude] = {}  # over the split; a few samples are judged on this scale
    varied_inputs: int = 0  # how many batches made to differ from the samples were checked
    first_difference: str | None = None  # the layer at which a rejected file leaves the reference
    samples: dict[int, int] = {}  # how many were checked at each batch size
    failures: list[str] = []


class Kernels(BaseModel):
    """The convolutions and matrix products that really run, counted by kernel."""

    integer: dict[str, int] = {}
    floating: dict[str, int] = {}


class Cell(NamedTuple):
    batch: int
    threads: int


class VariantFile(BaseModel, frozen=True):
    """What a variant runs, as it was made."""

    name: str
    precision: Literal["fp32", "lower"] = "fp32"  # follows from the name below, where there is one
    precision_name: Precision | None = None
    file: str | None = None  # None for the module itself, or where it loads the FP32 file
    side_files: list[str] = []
    sha256: str | None = None
    size_bytes: int | None = None
    size_range: SizeRange | None = None
    oldest_onnxruntime: str | None = None
    recipe: dict[str, Any] = {}
    kernels: Kernels | None = None
    batch: int | None = None  # with `threads`, what a tuned file is for
    threads: int | None = None
    call: tuple[str, ...] = ()  # the call options that it was tuned with

    @model_validator(mode="before")
    @classmethod
    def _lower_by_name(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("precision_name") not in (None, "fp32"):
            return fields | {"precision": "lower"}
        return fields

    @property
    def is_fp32(self) -> bool:
        return self.precision == "fp32"

    @property
    def is_tuned(self) -> bool:
        return self.batch is not None

    @property
    def key(self) -> str:
        return f"{self.name}-b{self.batch}-t{self.threads}" if self.is_tuned else self.name

    def serves(self, cell: Cell) -> bool:
        return not self.is_tuned or (self.batch, self.threads) == cell


class Check(BaseModel, frozen=True):
    """Whether a variant could be made and run, and how closely it follows the reference."""

    status: Status
    reason: str | None = None
    lasting: bool = False  # a failure that the same inputs would repeat, unlike a crash or a hang
    accuracy: float | None = None
    parity: Parity | None = None
    seconds_per_sample: float | None = None  # a rough figure from the parity check, for planning only

    @property
    def runs(self) -> bool:
        return self.status in ("ok", "rejected", "unchecked")

    def with_parity(self, parity: Parity) -> Self:
        reason = "; ".join(filter(None, [*parity.failures, parity.first_difference])) or None
        verdict = {"status": "ok" if parity.passed else "rejected", "reason": reason}
        return self.model_copy(update=verdict | {"parity": parity, "accuracy": parity.accuracy})

    def with_error(self, error: HarnessError) -> Self:
        status = "skipped" if isinstance(error, Unavailable) else "failed"
        return self.model_copy(update={"status": status, "reason": str(error)})


class StartUp(BaseModel, frozen=True):
    load_ms: float | None = None
    first_result_ms: float | None = None
    compile_ms: float | None = None
    peak_memory_bytes: int | None = None
    model_memory_bytes: int | None = None  # beyond the runtime's own


class VariantResult(StartUp, Check, VariantFile, frozen=True):
    """The stored record, put together from what each step returned."""

    tuned_files: list[VariantResult] = []  # results list those of all cells under one variant

    @classmethod
    def of(cls, file: VariantFile, check: Check, start_up: StartUp | None = None) -> Self:
        parts = ((VariantFile, file), (Check, check), (StartUp, start_up or StartUp()))
        return cls(**{name: getattr(part, name) for kind, part in parts for name in kind.model_fields})

    def at(self, batch: int, threads: int) -> VariantResult:
        return next((f for f in self.tuned_files if (f.batch, f.threads) == (batch, threads)), self)


def failures(variants: Iterable[VariantResult], named: Iterable[str] | None) -> list[str]:
    """A default lower-precision variant that fails is a finding, and not a failure of the run."""
    return [
        f"{variant.key} {'was rejected' if variant.status == 'rejected' else 'failed'}: {variant.reason}"
        for variant in variants
        if variant.status in ("rejected", "failed") and (variant.is_fp32 or variant.name in (named or ()))
    ]
