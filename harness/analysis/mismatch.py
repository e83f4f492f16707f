"""Adds to each rejected file's reason the first layer at which it leaves the reference."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness import progress
from harness.arrays import Arrays
from harness.errors import VariantError
from harness.job.job import Job
from harness.measure.lanes import Contender
from harness.runtimes.registry import ORT_FP32, ORT_LOADER

KEPT_WHOLE_BYTES = 2**20  # every value inside the model is kept, so a large batch is cut down


def _few_rows(feed: Arrays, job: Job) -> Arrays:
    small = (
        sum(array.nbytes for array in feed.values()) <= KEPT_WHOLE_BYTES and job.facts.weight_bytes < 2**24
    )
    return feed if small or job.signature.fixed_batch else {name: array[:2] for name, array in feed.items()}


def locate_mismatches(
    job: Job, contenders: Sequence[Contender], feeds: Mapping[str, Arrays], fp32: Path | None
) -> None:
    """`fp32` is an ONNX file that is known to be right."""
    options, module = job.options, job.model.module
    for contender in contenders:
        result, path = contender.result, contender.target.path
        if result.key not in feeds or not result.parity or not path:
            continue
        feed, is_onnx = _few_rows(feeds[result.key], job), contender.loader == ORT_LOADER
        call: tuple[Any, ...]
        if module and result.name in (ORT_FP32, "torchscript"):
            example = job.feed(job.signature.fixed_batch or 2)
            call = (
                "harness.analysis.torch_difference:locate",
                module,
                path if is_onnx else None,
                example,
                feed,
                options.atol,
            )
        elif is_onnx and (reference := job.runnable if job.model.onnx else fp32):
            least = options.min_sqnr if result.precision == "lower" else None
            call = ("harness.analysis.onnx_difference:locate", reference, path, feed, options.atol, least)
        else:
            continue
        progress.tick(f"Finding where {result.key} differs")
        with suppress(VariantError):  # the rejection stands without it
            result.parity.first_difference = job.worker.call(*call)
            result.record_parity(result.parity)
    job.rest()
