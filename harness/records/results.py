"""reports/NAME/results.json: everything that the report is written from."""

import platform
from pathlib import Path
from typing import ClassVar, Self

import psutil
from pydantic import BaseModel, Field, model_validator

from harness.core import machine
from harness.records.base import Stored
from harness.records.explanation import Explanation
from harness.records.model import DataSummary, Inspection, Signature
from harness.records.variants import VariantResult

WORTH_A_LOSS = 1.05  # the sure lead that a lossy variant needs over the best exact one


class Machine(BaseModel):
    cpu: str
    instruction_sets: list[str] = []
    usable_cores: int | None = None
    kind_of_core: str | None = None  # that one thread ran on, where the CPU has several kinds
    memory_bytes: int | None = None
    system: str = ""
    versions: dict[str, str] = {}
    price_per_hour: float | None = None  # where a sweep's plan gave one

    @classmethod
    def here(cls) -> Self:
        name, flags = machine.processor()
        return cls(
            cpu=name,
            instruction_sets=[flag for flag in machine.INSTRUCTION_SETS if flag in flags],
            usable_cores=machine.usable_cores(),
            kind_of_core=machine.kind_of_core(),
            memory_bytes=psutil.virtual_memory().total,
            system=f"{platform.system()} {platform.machine()}",
            versions=machine.versions(),
        )


class Timing(BaseModel, allow_inf_nan=False):
    variant: str
    batch: int = Field(ge=1)
    threads: int = Field(ge=1)
    median_us: float = Field(gt=0)
    speedup: float = Field(gt=0)
    speedup_low: float = Field(gt=0)
    speedup_high: float = Field(gt=0)
    p50_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    samples_per_second: float | None = None
    calls: int = 0
    disturbed: bool = False  # too few rounds were left alone. The figures are rough, and not a 95% interval
    # The speedup over `ort-fp32`: its low end, its estimate and its high end
    versus_fp32: tuple[float, float, float] | None = None
    process_us: list[float] = []  # the median in each round
    process_speedups: list[float] = []  # the values behind the interval
    sequence_length: int | None = None  # where several were asked for


class Recommendation(BaseModel):
    batch: int
    threads: int
    variant: str
    file: str | None
    too_close_to_call: list[str] = []  # these are shown to be as fast
    in_doubt: list[str] = []  # these seem slower, but not surely
    small_lossy_gain: str | None = None  # a variant that seems faster, but not by enough to lose accuracy for
    best_onnx_variant: str | None = None  # where another runtime wins
    best_onnx_file: str | None = None
    sequence_length: int | None = None


class Serving(BaseModel):
    variant: str
    batch: int
    cores: int
    copies_per_second: float  # samples a second, from that many one-thread copies
    threads_per_second: float  # and from one copy with that many threads
    sequence_length: int | None = None


class Noise(BaseModel):
    slice_spread: float  # the typical difference between neighbouring slices of one variant
    disturbed_share: float | None  # of slices, that another program or the host spoiled
    processes: int
    timing_seconds: float
    extra_seconds: float = 0  # spent on running spoiled passes and rounds again
    wall_seconds: float = 0


class TimedModule(BaseModel):
    """How the PyTorch module was loaded and called."""

    model: str | None  # None for one that was given in Python
    options: dict[str, str | int] = {}
    takes_keywords: bool
    arguments: str | None = None  # as code, where it takes its tensors in dicts or lists


class Results(Stored):
    """What `compare` returns."""

    file_name: ClassVar[str] = "results.json"
    model: str
    baseline: str
    machine: Machine
    variants: list[VariantResult]
    timings: list[Timing]
    recommendations: list[Recommendation]
    created: str = ""
    command: str = ""
    export_folder: str | None = None
    sweep_key: str | None = None  # a hash of the plan's entry and its files
    source_hash: str | None = None  # of the model's code and weights
    module: TimedModule | None = None
    signature: Signature | None = None
    batch_shapes: dict[int, dict[str, list[int]]] = {}  # of the real batch that was timed at each batch size
    data: DataSummary | None = None
    inspection: Inspection | None = None
    explanation: Explanation | None = None
    serving: list[Serving] = []
    noise: Noise | None = None
    notes: list[str] = []
    failures: list[str] = []  # what makes the exit status 1
    report: Path | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        timed = {(timing.variant, timing.batch, timing.threads) for timing in self.timings}
        if unknown := {name for name, _, _ in timed} - {variant.name for variant in self.variants}:
            raise ValueError(f"{min(unknown)} is timed but is not among the variants")
        for choice in self.recommendations:
            for name in filter(None, (choice.variant, choice.best_onnx_variant)):
                if (name, choice.batch, choice.threads) not in timed:
                    raise ValueError(f"{name} is recommended but has no timing")
        return self

    def variant(self, name: str) -> VariantResult:
        return {variant.name: variant for variant in self.variants}[name]

    @property
    def too_busy(self) -> list[Timing]:
        """The timings of usable variants that other programs spoiled."""
        return [t for t in self.timings if t.disturbed and self.variant(t.variant).status != "rejected"]

    def was_too_busy_for(self, choice: Recommendation) -> bool:
        spoiled = self.at_length(choice.sequence_length).too_busy
        return any((t.batch, t.threads) == (choice.batch, choice.threads) for t in spoiled)

    def each_file(self) -> list[VariantResult]:
        """The variants, with the files of a tuned one in its place."""
        return [part for variant in self.variants for part in variant.tuned_files or [variant]]

    @property
    def lengths(self) -> list[int | None]:
        return list(dict.fromkeys(timing.sequence_length for timing in self.timings)) or [None]

    def at_length(self, length: int | None) -> Self:
        """With what was timed at this sequence length alone."""
        changes = {
            "timings": [row for row in self.timings if row.sequence_length == length],
            "recommendations": [row for row in self.recommendations if row.sequence_length == length],
            "serving": [row for row in self.serving if row.sequence_length == length],
            "signature": self.signature.at_length(length) if self.signature and length else self.signature,
        }
        return self.model_copy(update=changes)

    def timing(self, variant: str, batch: int, threads: int) -> Timing:
        """At the longest of several sequence lengths."""
        return {(t.variant, t.batch, t.threads): t for t in self.timings}[variant, batch, threads]
