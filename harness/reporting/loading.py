"""The few lines that load a recommended file as it was timed."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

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


class Shipped(NamedTuple):
    variant: str
    file: str | None
    batch: int
    threads: int
    call: tuple[str, ...] = ()


def _code(
    shipped: Shipped, folder: str | None, signature: Signature | None, module: TimedModule | None
) -> str | None:
    """`folder` is None for ready files, which may call their inputs by other names than the baseline does."""
    if folder is not None and shipped.variant not in variant_names():  # a plug-in that is not installed here
        return None
    variant = ORT_FP32 if folder is None else find_variant(shipped.variant)
    loading = Loading(
        path=str(PurePath(folder or "", shipped.file or "")),
        threads=shipped.threads,
        module_code=_module(module),
        by_name=bool(module and module.takes_keywords) if variant.needs_module else folder is not None,
        arguments=module.arguments if module else None,
        call=shipped.call,
        shapes_vary=bool(signature and signature.real_batches),
    )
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
    files: Sequence[Shipped],
    folder: str | None,
    signature: Signature | None,
    module: TimedModule | None = None,
) -> Iterator[Block]:
    """One example for each way of loading, with all the rows that it serves."""
    by_way: dict[str, list[Shipped]] = {}
    for each in files:
        if way := _code(each._replace(file=each.file and "any", threads=1), folder, signature, module):
            by_way.setdefault(way + repr(each.call), []).append(each)
    if by_way:
        yield Heading("Load the recommended file")
    for first, *others in by_way.values():
        code = _code(first, folder, signature, module)
        if others:
            cells = "; ".join(numbers.cell(each.batch, each.threads) for each in others)
            yield Text(f"With its own file and thread count, this also serves {cells}.")
        yield Code(f"{_inputs(signature, first.batch, first.threads)}\n{code}", "python")


def loading_recommended(results: Results) -> Iterator[Block]:
    files = []
    for row in results.recommendations:
        call = results.variant(row.variant).at(row.batch, row.threads).call
        files.append(Shipped(row.variant, row.file, row.batch, row.threads, call))
    return loading_blocks(
        list(dict.fromkeys(files)), results.export_folder, results.signature, results.module
    )
