"""Ready ONNX files, compared as they are against the first."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import progress
from harness.analysis.mismatch import locate_mismatches
from harness.errors import InputError
from harness.job.job import Job, open_job
from harness.measure.lanes import Contender
from harness.options import Options, flag, folder_name
from harness.parity.check import Checker, proving_batches
from harness.records.results import Results
from harness.records.variants import VariantResult
from harness.runtimes.base import Target
from harness.runtimes.registry import ORT_LOADER
from harness.sources.resolve import onnx_place
from harness.wording import nearest

ONLY_FOR_EXPORTS = ("tune", "opset", "keep_float", "calibration_samples", "epochs")


def _is_onnx(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx"


def is_ready_file(model: Any) -> bool:
    """A file that is already quantized leaves nothing to export."""
    if not _is_onnx(model):
        return False
    from harness.sources import onnx_file

    return onnx_file.precision(onnx_file.read_graph(Path(model).expanduser())) == "lower"


def _names(paths: Sequence[Path]) -> list[str]:
    """The stems, with the folder or a number where two are the same."""
    stems = [path.stem for path in paths]
    names = [f"{p.resolve().parent.name}/{p.stem}" if stems.count(p.stem) > 1 else p.stem for p in paths]
    return [name if name not in names[:index] else f"{name}-{index + 1}" for index, name in enumerate(names)]


@contextmanager
def open_ready_files(files: Sequence[Any], options: Options) -> Iterator[tuple[Job, list[Contender]]]:
    for file in files:
        if not _is_onnx(file):
            raise InputError(f"several models must all be .onnx files, and {str(file)[:80]} is not")
    for option in options.given().keys() & ONLY_FOR_EXPORTS:
        raise InputError(f"{flag(option)} does not apply to ready files, which are compared as they are")
    paths = dict(zip(_names([Path(file) for file in files]), map(Path, files), strict=True))
    for name in set(options.variants or ()) - {name.lower() for name in paths}:
        raise InputError(f"--variants: no file is named {name!r}; {nearest(name, paths)}")
    baseline = next(iter(paths))
    paths = {
        n: p for n, p in paths.items() if n == baseline or n.lower() in (options.variants or [n.lower()])
    }
    with open_job(
        files[0], options, Results, exports=False, default_name=folder_name("-vs-".join(paths))
    ) as job:
        contenders = [_contender(job, name, path) for name, path in paths.items()]
        job.read_data()
        job.rest()
        for contender in contenders if not job.has_data else ():
            if "lower" in (contender.result.precision, job.facts.precision):
                contender.result.leave_unchecked()
        progress.step(f"Checking parity on {len(job.splits.test):,} test samples")
        batches = proving_batches(job.signature, job.splits.test, job.facts.weight_bytes)
        checker = Checker(contenders[0], job.splits.test, job.signature, job.options)
        checker.check_all(contenders[1:], batches)
        locate_mismatches(job, contenders[1:], checker.mismatched, job.runnable)
        yield job, contenders


def _contender(job: Job, name: str, path: Path) -> Contender:
    place = onnx_place(path)
    facts = job.worker.call("harness.sources.onnx_file:read_facts", place)
    result = VariantResult(
        name=name, status="ok", precision=facts.precision, file=str(path), size_bytes=facts.weight_bytes
    )
    return Contender(result, ORT_LOADER, Target(place), facts.weight_bytes)
