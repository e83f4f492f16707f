"""Runs the builders, two at a time where they are independent."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from harness import progress
from harness.budget import Budget
from harness.errors import Unavailable, VariantError
from harness.exporting import files
from harness.exporting.build import BuildJob
from harness.job.job import Job
from harness.measure import machine
from harness.records.variants import VariantResult
from harness.runtimes.base import FP32_FILE, Variant
from harness.runtimes.registry import ORT_FP32
from harness.storage import refuse_full_disk
from harness.worker.process import Worker

CALIBRATION_INPUTS = Budget(2**27, 256, 16_384)  # bytes
CALIBRATION_WEIGHTS = Budget(2**35, 256, 16_384)  # bytes of weights times samples
COPIES_WHILE_BUILDING = 12


def calibration_count(job: Job) -> int:
    """All the training rows, unless the samples or the model are large."""
    return job.options.calibration_samples or min(
        CALIBRATION_INPUTS.count(job.splits.test.sample_bytes),
        CALIBRATION_WEIGHTS.count(job.facts.weight_bytes),
    )


def build_job(job: Job, folder: Path) -> BuildJob:
    rows = job.splits.train if len(job.splits.train) else job.splits.test
    return BuildJob(
        module=job.model.module,
        onnx=job.model.onnx,
        fp32=folder / FP32_FILE,
        signature=job.signature,
        example=job.feed(job.signature.fixed_batch or 2),  # an example of one would fix the batch size
        calibration=rows.first(calibration_count(job)),
        opset=job.options.opset,
        keep_float=job.options.keep_float or [],
        scratch=job.scratch,
        atol=job.options.atol,
        weight_bytes=job.facts.weight_bytes,
    )


class Maker:
    def __init__(self, job: Job, folder: Path, results: dict[str, VariantResult]) -> None:
        self.job, self.folder, self.results = job, folder, results
        self.given = build_job(job, folder)

    def make(self, variants: Sequence[Variant]) -> None:
        from_module = [v for v in variants if v.needs_module]
        from_onnx = [v for v in variants if not v.needs_module and v.name != ORT_FP32]
        fp32 = [v for v in variants if v.name == ORT_FP32]
        roomy = COPIES_WHILE_BUILDING * self.job.facts.weight_bytes < machine.available_memory()
        # The ONNX files follow one from another, and PyTorch's are made beside them.
        together = roomy and not self.job.options.max_memory
        lines = [fp32 + from_onnx, from_module] if together else [fp32 + from_onnx + from_module]
        for turn in zip_longest(*lines):
            pairs = [(variant, self.job.worker_for(line)) for line, variant in enumerate(turn) if variant]
            for variant, worker in [pair for pair in pairs if self._start(*pair)]:
                self._finish(variant, worker)

    def _start(self, variant: Variant, worker: Worker) -> bool:
        assert variant.file
        if not variant.needs_module and variant.name != ORT_FP32 and not self.given.fp32.exists():
            self._fail(variant, VariantError(f"it needs {FP32_FILE}, which could not be made"))
            return False
        if not variant.builder:  # it runs the FP32 file
            return False
        progress.step(f"Making {variant.file}")
        fp32 = self.results.get(ORT_FP32)
        given = replace(self.given, size_range=fp32.size_range if fp32 else None)
        worker.submit(variant.builder, given, self.folder / variant.file)
        return True

    def _finish(self, variant: Variant, worker: Worker) -> None:
        path = self.folder / str(variant.file)
        try:
            built = worker.result()
        except VariantError as error:
            refuse_full_disk(self.folder, self.job.scratch)
            for leftover in (path, *files.possible_side_files(path)):
                leftover.unlink(missing_ok=True)
            self._fail(variant, error)
            self.results[variant.name].lasting = worker.alive and not isinstance(error, Unavailable)
            return
        result = VariantResult(name=variant.name, status="ok", precision=variant.precision)
        result.recipe, result.kernels = (built.recipe, built.kernels) if built else ({}, None)
        if built:
            result.size_range, result.oldest_onnxruntime = built.size_range, built.oldest_onnxruntime
        files.record_file(result, path)
        self.results[variant.name] = result

    def _fail(self, variant: Variant, error: VariantError) -> None:
        self.results[variant.name] = VariantResult(
            name=variant.name,
            status="skipped" if isinstance(error, Unavailable) else "failed",
            reason=str(error),
            precision=variant.precision,
        )
