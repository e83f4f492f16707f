"""reports/NAME/joint.json: the best variant for each model and CPU, from several runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, Field

from harness.records.base import Stored
from harness.records.results import Results
from harness.records.variants import Parity


class Best(BaseModel):
    model: str
    cpu: str
    cores: int | None
    batch: int
    threads: int
    variant: str
    file: str | None
    baseline: str
    median_us: float
    speedup: float
    speedup_low: float
    speedup_high: float
    disturbed: bool = False  # any of the timings behind this choice
    accuracy_change: float | None
    cost_per_million: float | None
    precision: Literal["fp32", "lower"] = "fp32"
    parity: Parity | None = None
    sequence_length: int | None = None


class Joint(Stored):
    """What `sweep` returns, and `report` for several files."""

    file_name: ClassVar[str] = "joint.json"
    best: list[Best]
    failures: list[str] = []
    runs: list[Results] = Field(default=[], exclude=True)
    report: Path | None = Field(default=None, exclude=True)

    @classmethod
    def of(cls, runs: Sequence[Results], prices: Mapping[str, float] | None = None) -> Joint:
        best = []
        for run in runs:
            price = price_of(run.machine.cpu, prices or {}) or run.machine.price_per_hour
            for choice in run.recommendations:
                timing = run.at_length(choice.sequence_length).timing(
                    choice.variant, choice.batch, choice.threads
                )
                variant = run.variant(choice.variant).at(choice.batch, choice.threads)
                hours_per_million = timing.median_us / choice.batch / 3600
                best.append(
                    Best(
                        model=run.model,
                        cpu=run.machine.cpu,
                        cores=run.machine.usable_cores,
                        file=choice.file,
                        baseline=run.baseline,
                        accuracy_change=variant.parity.accuracy_change if variant.parity else None,
                        precision=variant.precision,
                        parity=variant.parity,
                        cost_per_million=None if price is None else price * hours_per_million,
                        disturbed=run.was_too_busy_for(choice),
                        **timing.model_dump(include=set(Best.model_fields), exclude={"disturbed"}),
                    )
                )
        failures = [f"{run.model} on {run.machine.cpu}: {each}" for run in runs for each in run.failures]
        return cls(best=best, failures=failures, runs=list(runs))


def price_of(cpu: str, prices: Mapping[str, float]) -> float | None:
    """The price whose key is the longest part of the CPU's name."""
    keys = [key for key in prices if key.casefold() in cpu.casefold()]
    return prices[max(keys, key=len)] if keys else None
