"""Puts the layer table and the checks on data together."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from harness.core import Arrays, Budget, InputError, VariantError
from harness.core.workers.process import Worker, WorkerModule
from harness.evaluate.parity.check import proving_batches
from harness.inputs.data.samples import Split
from harness.inputs.probe import Probe
from harness.inputs.stages import Model, ModelData, Workspace
from harness.optimize.inspecting.arithmetic import WARN_SHIFT, LayerTable, shift_stability
from harness.records import Inspection

if TYPE_CHECKING:
    from harness.optimize.inspecting import onnx_layers, torch_layers
else:
    onnx_layers = WorkerModule("harness.optimize.inspecting.onnx_layers")
    torch_layers = WorkerModule("harness.optimize.inspecting.torch_layers")

WATCHED = Budget(10**11, 32, 2048)  # MACs


def _feeds(split: Split, size: int, full: bool) -> Iterator[Arrays]:
    return (batch.feed for batch in split.batches(size, full))


def _table(
    worker: Worker, model: Model, data: ModelData, feeds: Callable[[], Iterable[Arrays]]
) -> LayerTable:
    example = data.typical
    batch = data.signature.batch_size(example)
    try:
        if model.module:
            return worker.call(torch_layers.layer_table, model.module, example, batch, feeds)
        assert model.runnable is not None
        return worker.call(onnx_layers.layer_table, model.runnable, example, batch, feeds)
    except VariantError as error:
        raise InputError(f"{model.label} cannot be inspected: {error}") from None


def inspect_model(workspace: Workspace, model: Model, data: ModelData, with_data: bool) -> Inspection:
    table, signature = _table(workspace.workers.main, model, data, tuple), data.signature
    macs = sum(layer.macs for layer in table.layers)
    stability = None
    if with_data:
        split = data.rows_to_fit.first(WATCHED.count(macs))
        size = proving_batches(signature, split, model.facts.weight_bytes)[0]
        feeds = partial(_feeds, split, size, bool(signature.fixed_batch))
        table = _table(workspace.workers.main, model, data, feeds)
        logits = [name for name, kind in signature.output_kinds.items() if kind == "logits"]
        if logits and [(len(tensor.shape), tensor.batch_axis) for tensor in signature.inputs] == [(4, 0)]:
            probe = Probe(workspace, model)
            stability = shift_stability(lambda feed: (probe.run(feed) or {})[logits[0]], feeds())
            if stability < WARN_SHIFT:
                table.warnings.append(f"a shift of one pixel changes {1 - stability:.0%} of the predictions")
    parameters = sum(layer.parameters for layer in table.layers)
    for layer in table.layers:
        layer.parameter_share = layer.parameters / max(parameters, 1)
        layer.mac_share = layer.macs / max(macs, 1)
    return Inspection(
        model=model.label,
        input_shapes=signature.timed_shapes,
        parameters=parameters,
        macs=macs,
        flops=2 * macs,
        bytes=sum(layer.bytes for layer in table.layers),
        matrix_mac_share=table.matrix_macs / max(macs, 1),
        layers=table.layers,
        warnings=list(dict.fromkeys(table.warnings)),
        shift_stability=stability,
    )
