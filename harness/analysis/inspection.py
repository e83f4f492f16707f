"""Puts the layer table and the checks on data together."""

from collections.abc import Iterator
from functools import partial

from harness.analysis.arithmetic import WARN_SHIFT, LayerTable, shift_stability
from harness.arrays import Arrays
from harness.budget import Budget
from harness.data.samples import Split
from harness.errors import InputError, VariantError
from harness.job.job import Job
from harness.parity.check import proving_batches
from harness.records.model import Inspection

WATCHED = Budget(10**11, 32, 2048)  # MACs


def _feeds(split: Split, size: int, full: bool) -> Iterator[Arrays]:
    return (batch.feed for batch in split.batches(size, full))


def _table(job: Job, data: object) -> LayerTable:
    kind, model = ("onnx", job.runnable) if job.model.onnx else ("torch", job.model.module)
    example = job.feed(job.signature.fixed_batch or 2)
    try:
        return job.worker.call(f"harness.analysis.{kind}_layers:layer_table", model, example, data)
    except VariantError as error:
        raise InputError(f"{job.model.label} cannot be inspected: {error}") from None


def inspect_job(job: Job, with_data: bool) -> Inspection:
    table = _table(job, tuple)
    macs = sum(layer.macs for layer in table.layers)
    stability = None
    if with_data:
        split = (job.splits.train if len(job.splits.train) else job.splits.test).first(WATCHED.count(macs))
        size = proving_batches(job.signature, split, job.facts.weight_bytes)[0]
        feeds = partial(_feeds, split, size, bool(job.signature.fixed_batch))
        table = _table(job, feeds)
        logits = [name for name, kind in job.signature.output_kinds.items() if kind == "logits"]
        if logits and [len(tensor.shape) for tensor in job.signature.inputs] == [4]:
            stability = shift_stability(lambda feed: (job.probe.run(feed) or {})[logits[0]], feeds())
            if stability < WARN_SHIFT:
                table.warnings.append(f"a shift of one pixel changes {1 - stability:.0%} of the predictions")
    parameters = sum(layer.parameters for layer in table.layers)
    for layer in table.layers:
        layer.parameter_share = layer.parameters / max(parameters, 1)
        layer.mac_share = layer.macs / max(macs, 1)
    return Inspection(
        model=job.model.label,
        input_shapes=job.signature.timed_shapes,
        parameters=parameters,
        macs=macs,
        flops=2 * macs,
        bytes=sum(layer.bytes for layer in table.layers),
        matrix_mac_share=table.matrix_macs / max(macs, 1),
        layers=table.layers,
        warnings=list(dict.fromkeys(table.warnings)),
        shift_stability=stability,
    )
