"""The few lines that load a recommended file as it was timed."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from harness.records import Results, Signature, Tensor, TimedModule
from harness.reporting import numbers
from harness.reporting.markup import Block, Code, Heading, Text
from harness.runtimes.base import Loading
from harness.runtimes.onnxruntime import ORT_FP32
from harness.runtimes.registry import find_variant, variant_names

INPUTS = """\
import numpy

# For {cell}. Put your own arrays here.
inputs = {{{arrays}}}
"""
MODULE = "from harness.runtimes import load_module\n\nmodel = load_module({arguments})\n"
LIVE_MODULE = "# `model` is the module that you gave.\n"


def _module(module: TimedModule | None) -> str:
    if module is None or module.model is None:
        return LIVE_MODULE
    options = (f"{name}={value!r}" for name, value in module.options.items())
    return MODULE.format(arguments=", ".join([repr(module.model), *options]))


def _code(
    name: str, file: str | None, threads: int, folder: str | None, module: TimedModule | None
) -> str | None:
    """`folder` is None for ready files, which may call their inputs by other names than the baseline does."""
    if folder is not None and name not in variant_names():  # a plug-in that is not installed here
        return None
    variant = ORT_FP32 if folder is None else find_variant(name)
    by_name = bool(module and module.takes_keywords) if variant.needs_module else folder is not None
    path, arguments = str(PurePath(folder or "", file or "")), module.arguments if module else None
    loading = Loading(path, threads, _module(module), by_name, arguments)
    return variant.loading_code(loading) if variant.loading_code else None


def timed_shape(signature: Signature, tensor: Tensor, batch: int | str) -> tuple[int | str, ...]:
    sizes, axis = signature.timed_shapes[tensor.name], tensor.batch_axis
    return tuple(sizes) if axis is None else (*sizes[:axis], batch, *sizes[axis:])


def _inputs(signature: Signature | None, batch: int, threads: int) -> str:
    arrays = []
    if signature:
        for tensor in signature.inputs:
            shape = timed_shape(signature, tensor, batch)
            made = (
                f'full({shape}, "text", object)'
                if tensor.dtype == "object"
                else f"ones({shape}, {tensor.dtype!r})"
            )
            arrays.append(f"{tensor.name!r}: numpy.{made}")
    return INPUTS.format(cell=numbers.cell(batch, threads), arrays=", ".join(arrays))


def loading_blocks(
    files: Sequence[tuple[str, str | None, int, int]],
    folder: str | None,
    signature: Signature | None,
    module: TimedModule | None = None,
) -> Iterator[Block]:
    """One example for each way of loading. `files` has each variant, file, batch size and thread count."""
    examples: dict[str | None, str] = {}
    for variant, file, batch, threads in files:
        if code := _code(variant, file, threads, folder, module):
            way = _code(variant, file and "any file", 1, folder, module)
            examples.setdefault(way, f"{_inputs(signature, batch, threads)}\n{code}")
    if examples:
        yield Heading("Load the recommended file")
        if len(files) > len(examples):
            yield Text("For another row of the first table, put in its file and its thread count.")
        yield from (Code(code, "python") for code in examples.values())


def loading_recommended(results: Results) -> Iterator[Block]:
    files = [(row.variant, row.file, row.batch, row.threads) for row in results.recommendations]
    return loading_blocks(files, results.export_folder, results.signature, results.module)
