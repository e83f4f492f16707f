"""Which options each command takes, and in what forms. `core/options.py` says what each one means."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from pydantic import ValidationError

from harness.core import InputError, nearest
from harness.core.options import Options, flag

Location = str | os.PathLike[str]
Counts = int | str | Sequence[int] | None
Numbers = float | str | Sequence[float] | None
Names = str | Sequence[str] | None


class ReportKeywords(TypedDict, total=False):
    reports: Location | None
    name: str | None


class _Folders(ReportKeywords, total=False):
    exports: Location | None


class SweepKeywords(_Folders, total=False):
    scheduler: str | None


class _Running(_Folders, total=False):
    data: Any
    columns: str | Mapping[str, Names] | None
    encoding: str | None
    seed: int | None
    timeout: float | None


class TrainKeywords(_Running, total=False):
    test_data: Any
    epochs: int | None


class _Reading(_Running, total=False):
    weights: Location | None
    weights_key: str | None
    model_args: str | Mapping[str, Any] | None
    task: str | None
    output_kind: str | Mapping[str, str] | None
    input_shape: Counts | Mapping[str, Counts]
    normalize: str | None
    mean: Numbers
    std: Numbers
    resize: int | None
    letterbox: bool | None
    processor: str | None
    prompt: str | None
    sample_rate: int | None
    ignore_label: int | None
    classes: Names
    transform: Callable[[Any], Any] | None


class PredictKeywords(_Reading, total=False):
    variant: str | None


class InspectKeywords(_Reading, TrainKeywords, total=False):
    sequence_length: Counts


class _Exporting(InspectKeywords, total=False):
    free_size: bool | None
    atol: float | None
    min_sqnr: float | None
    max_drop: float | None
    max_class_drop: float | None
    metric: Callable[[Any, Any], float] | None
    opset: int | None
    calibration_samples: int | None
    keep_float: Names
    max_memory: float | None


class ExportKeywords(_Exporting, total=False):
    variants: Names


class _Calling(_Exporting, total=False):
    batch: Counts
    threads: Counts


class ExplainKeywords(_Calling, total=False):
    variant: str | None


class TuneKeywords(_Calling, total=False):
    seconds: float | None
    runtime: str | None


class CompareKeywords(_Calling, ExportKeywords, total=False):
    seconds: float | None
    max_slowdown: float | None
    serving: bool | None
    tune: bool | None


_KEYWORDS = {
    "train": TrainKeywords, "export": ExportKeywords, "compare": CompareKeywords, "tune": TuneKeywords,
    "explain": ExplainKeywords, "inspect": InspectKeywords, "predict": PredictKeywords,
    "report": ReportKeywords, "sweep": SweepKeywords,
}  # fmt: skip
COMMAND_OPTIONS = {
    command: [name for name in Options.model_fields if name in keywords.__annotations__]
    for command, keywords in _KEYWORDS.items()
}


def parse_options(command: str, given: Mapping[str, Any], spell: Callable[[str], str] = flag) -> Options:
    for name in given:
        if name not in COMMAND_OPTIONS[command]:
            raise InputError(f"{command} has no option {name!r}; {nearest(name, COMMAND_OPTIONS[command])}")
    try:
        return Options(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise InputError(cause) from None
        name = str(problem["loc"][0])
        raise InputError(f"{spell(name)} {given[name]!r}: {cause[0].lower()}{cause[1:]}") from None
