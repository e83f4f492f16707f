"""What a builder is given, and what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from harness.core import Arrays, Attempt, VariantError
from harness.core.conditions import Sizes
from harness.core.imports import resolve_for_good
from harness.records import Kernels, Signature, SizeRange
from harness.runtimes.base import ModuleSource


class Calibration(Protocol):
    def __len__(self) -> int:
        """The number of samples."""

    def feeds(self) -> Iterator[Arrays]:
        """The samples, and then the other sizes and padding that the FP32 file takes."""

    def for_model(self, run: Attempt) -> Calibration:
        """With the sizes and padding that this float model takes instead."""


class ModelCheck(Protocol):
    """Holds a graph to the live model, at sizes other than the samples'."""

    def inputs_at(self, sizes: Sizes) -> Arrays: ...

    def model_runs_at(self, sizes: Sizes) -> bool: ...

    def matches_at(self, graph: Attempt, sizes: Sizes) -> bool: ...

    def matches(self, graph: Attempt, size_range: SizeRange) -> bool:
        """Throughout the range, and refuses what lies outside it."""


@dataclass(frozen=True)
class BuildJob:
    module: ModuleSource | None
    fp32: Path  # ready for every builder of a variant that needs no module
    signature: Signature
    example: Arrays
    calibration: Calibration
    check_against: Callable[[Attempt], ModelCheck]
    opset: int
    keep_float: list[str]
    scratch: Path
    weight_bytes: int


@dataclass(frozen=True)
class Built:
    """What the manifest says of the file."""

    recipe: dict[str, Any] = field(default_factory=dict)
    kernels: Kernels | None = None
    size_range: SizeRange | None = None  # None for a file that has that of the FP32 one
    oldest_onnxruntime: str | None = None


def run_builder(builder: str, job: BuildJob, path: Path) -> Built:
    built = resolve_for_good(builder)(job, path) or Built()
    if not isinstance(built, Built) or not path.is_file():
        raise VariantError(f"{builder} has to write {path.name}, and return a Built or None")
    return built
