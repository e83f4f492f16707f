"""The plain INT8 recipes, made by onnxruntime's own quantizer."""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxruntime import quantization
from onnxruntime.quantization import calibrate

from harness.core import MASK_VALUE, Arrays, progress
from harness.core.storage import refuse_full_disk
from harness.graph.compatibility import oldest_onnxruntime
from harness.graph.executed import count_kernels
from harness.graph.float_layers import keep_in_float
from harness.graph.integer_limits import show_float_uses, stays_in_float, suit_integer_kernels
from harness.graph.names import nodes_in_layers
from harness.graph.reading import read_model, read_outline
from harness.graph.saving import ONE_FILE_BYTES, save
from harness.runtimes.building import BuildJob, Built

# Without VNNI, pairs of products are summed in 16 bits. 7-bit weights keep those sums from saturating.
WEIGHTS = {"weight_type": quantization.QuantType.QInt8, "per_channel": True, "reduce_range": True}
WEIGHTS_RECIPE = {"weights": "int8, 7 bits, per channel"}
MATRIX_OPERATORS = ["MatMul", "Gemm", "LSTM", "Attention"]


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, job: BuildJob, inputs: list[str]) -> None:
        self.feeds, self.inputs = job.calibration.feeds(), inputs
        self.seen, self.total, self.signature = 0, len(job.calibration), job.signature

    def get_next(self) -> Arrays | None:
        progress.tick(f"Calibrating: {min(self.seen, self.total)} of {self.total} samples")
        feed = next(self.feeds, None)
        self.seen += self.signature.batch_size(feed) if feed else 0
        return feed and {name: feed[name] for name in self.inputs}


def _is_large(path: Path) -> bool:
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) > ONE_FILE_BYTES


@functools.cache
def preprocess(fp32: Path, scratch: Path) -> tuple[Path, list[str]]:
    """A copy that is ready to quantize, and the steps that had to be left out. None changes the function."""
    path, large = Path(tempfile.mkdtemp(dir=scratch)) / "prepared.onnx", _is_large(fp32)
    plain = path.with_name(fp32.name)  # the quantizer writes beside its input
    for file in fp32.parent.glob(f"{fp32.name}*"):
        shutil.copy(file, path.parent)
    ways = [[], ["symbolic_shape"], ["symbolic_shape", "optimization"]]
    nodes = read_model(fp32, weights=False).graph.all_nodes()
    if any(node.op_type == "NonMaxSuppression" for node in nodes):
        del ways[0]  # it takes minutes over sizes that depend on values
    for skipped in ways:
        try:
            with contextlib.chdir(path.parent):  # where inference fails, it saves the whole model there
                flags = {f"skip_{step}": True for step in skipped} | {"all_tensors_to_one_file": True}
                quantization.quant_pre_process(plain, path, save_as_external_data=large, **flags)
        except OSError:
            raise
        except Exception:  # shape inference gives up with any kind of error
            refuse_full_disk(scratch)
            continue
        return path, skipped
    return plain, ["symbolic_shape", "optimization", "onnx_shape"]


@functools.cache
def _for_static_recipes(prepared: Path, large: bool) -> tuple[Path, list[str]]:
    """The graph as the static quantizer can take it, and the nodes that it has to leave in float."""
    model = read_model(prepared)
    in_float = [str(node.name) for node in model.graph if stays_in_float(node)]
    if not suit_integer_kernels(model) | show_float_uses(model):
        return prepared, in_float
    save(model, path := prepared.with_name("static.onnx"), large)
    return path, in_float


def _kept_float(graph: ir.Graph, job: BuildJob) -> list[str]:
    names = (node.name for node in (*read_outline(job.fp32).graph, *graph) if node.name)
    return nodes_in_layers(dict.fromkeys(names), job.keep_float)


def _calibrate(prepared: Path, job: BuildJob) -> Path:
    """Ranges from every calibration sample, once for both static recipes."""
    cache = prepared.with_name("ranges.json")
    if not cache.exists():
        augmented, large = str(prepared.with_name("calibration.onnx")), _is_large(job.fp32)
        calibrator = quantization.create_calibrator(prepared, None, augmented, use_external_data_format=large)
        calibrator.collect_data(Feeds(job, [value.name for value in calibrator.infer_session.get_inputs()]))
        calibrate.save_tensors_data(calibrator.compute_data(), cache)
    return cache


def _masked_nodes(graph: ir.Graph, ranges: Any) -> list[str]:
    """Those that handle the huge values of an attention mask, which would leave no levels for the rest."""
    masks = {name for name, data in ranges.items() if not np.min(data.range_value[0]) > -0.9 * MASK_VALUE}
    masks |= {name for name, data in ranges.items() if not np.isfinite(data.range_value[1]).all()}
    for name in masks:
        ranges[name] = calibrate.TensorData(lowest=np.zeros(1, np.float32), highest=np.ones(1, np.float32))
    for name, value in graph.initializers.items():
        inline = value.dtype == ir.DataType.FLOAT and not isinstance(value.const_value, ir.ExternalTensor)
        if inline and np.asarray(value.const_value).min(initial=0) <= -0.9 * MASK_VALUE:
            masks.add(name)
    return [str(node.name) for node in graph if masks & {v.name for v in (*node.inputs, *node.outputs) if v}]


def _finish(made: Path, path: Path, recipe: dict[str, Any]) -> Built:
    model = read_model(made)
    keep_in_float(model)
    save(model, path)
    del model
    made.unlink()
    return Built(recipe | WEIGHTS_RECIPE, count_kernels(path), oldest_onnxruntime=oldest_onnxruntime(path))


def _build_static(job: BuildJob, path: Path, form: Any) -> Built:
    prepared, skipped = preprocess(job.fp32, job.scratch)
    prepared, in_float = _for_static_recipes(prepared, _is_large(job.fp32))
    graph = read_model(prepared).graph
    kept = _kept_float(graph, job) + in_float
    ranges = calibrate.load_tensors_data(_calibrate(prepared, job))
    masked = _masked_nodes(graph, ranges)
    cache, made = prepared.with_name("usable-ranges.json"), prepared.with_name(path.name)
    calibrate.save_tensors_data(ranges, cache)
    quantization.quantize_static(
        prepared,
        made,
        calibration_cache_path=cache,
        quant_format=form,
        activation_type=quantization.QuantType.QUInt8,
        nodes_to_exclude=kept + masked,
        use_external_data_format=_is_large(job.fp32),
        **WEIGHTS,
    )
    recipe = {"form": str(form), "activations": "uint8", "calibration": "min-max"}
    details = {"calibration_samples": len(job.calibration), "left_in_float": kept + masked}
    return _finish(made, path, recipe | details | {"skipped_steps": skipped})


def build_static(job: BuildJob, path: Path) -> Built:
    return _build_static(job, path, quantization.QuantFormat.QOperator)


def build_qdq(job: BuildJob, path: Path) -> Built:
    return _build_static(job, path, quantization.QuantFormat.QDQ)


def build_dynamic(job: BuildJob, path: Path) -> Built:
    prepared, skipped = preprocess(job.fp32, job.scratch)
    kept, made = _kept_float(read_outline(prepared).graph, job), prepared.with_name(path.name)
    quantization.quantize_dynamic(
        prepared,
        made,
        op_types_to_quantize=MATRIX_OPERATORS,
        nodes_to_exclude=kept + [f"{name}_MatMul" for name in kept],  # its name for a Gemm that it has split
        use_external_data_format=_is_large(job.fp32),
        extra_options={"DefaultTensorType": int(ir.DataType.FLOAT)},
        **WEIGHTS,
    )
    recipe = {"form": "dynamic", "activations": "uint8, scaled per call"}
    return _finish(made, path, recipe | {"left_in_float": kept, "skipped_steps": skipped})
