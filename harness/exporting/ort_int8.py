"""The plain INT8 recipes, made by onnxruntime's own quantizer."""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime import quantization
from onnxruntime.quantization import calibrate

from harness import progress
from harness.arrays import Arrays
from harness.data.padding import MASK_VALUE
from harness.exporting.build import BuildJob, Built
from harness.graph.compatibility import oldest_onnxruntime
from harness.graph.executed import count_kernels
from harness.graph.files import save
from harness.graph.integer_limits import show_float_uses, stays_in_float, suit_integer_kernels
from harness.graph.names import nodes_in_layers
from harness.graph.shield import shield_float_layers
from harness.sources import onnx_file, onnx_versions
from harness.storage import refuse_full_disk

# Without VNNI, pairs of products are summed in 16 bits. 7-bit weights keep those sums from saturating.
WEIGHTS = {"weight_type": quantization.QuantType.QInt8, "per_channel": True, "reduce_range": True}
WEIGHTS_RECIPE = {"weights": "int8, 7 bits, per channel"}
MATRIX_OPERATORS = ["MatMul", "Gemm", "LSTM", "Attention"]


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, job: BuildJob, inputs: list[str]) -> None:
        self.feeds, self.inputs = job.calibration_feeds(), inputs
        self.seen, self.total = 0, len(job.calibration)

    def get_next(self) -> Arrays | None:
        progress.tick(f"Calibrating: {min(self.seen, self.total)} of {self.total} samples")
        feed = next(self.feeds, None)
        self.seen += len(next(iter(feed.values()))) if feed else 0
        return feed and {name: feed[name] for name in self.inputs}


def _is_large(path: Path) -> bool:
    return (
        sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")) > onnx_versions.ONE_FILE_BYTES
    )


@functools.cache
def preprocess(fp32: Path, scratch: Path) -> tuple[Path, list[str]]:
    """A copy that is ready to quantize, and the steps that had to be left out. None changes the function."""
    path, large = Path(tempfile.mkdtemp(dir=scratch)) / "prepared.onnx", _is_large(fp32)
    plain = path.with_name(fp32.name)  # the quantizer writes beside its input
    for file in fp32.parent.glob(f"{fp32.name}*"):
        shutil.copy(file, path.parent)
    for skipped in ([], ["symbolic_shape"], ["symbolic_shape", "optimization"]):
        try:
            with contextlib.chdir(path.parent):  # where inference fails, it saves the whole model there
                quantization.quant_pre_process(
                    plain,
                    path,
                    save_as_external_data=large,
                    all_tensors_to_one_file=True,
                    **{f"skip_{step}": True for step in skipped},
                )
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
    model = ir.load(prepared)
    in_float = [str(node.name) for node in model.graph if stays_in_float(node)]
    if not suit_integer_kernels(model) | show_float_uses(model):
        return prepared, in_float
    save(model, path := prepared.with_name("static.onnx"), large)
    return path, in_float


def _kept_float(graph: onnx.GraphProto, job: BuildJob) -> list[str]:
    original = [node.name for node in onnx_file.read_graph(job.fp32).graph.node if node.name]
    return nodes_in_layers(dict.fromkeys([*original, *(node.name for node in graph.node)]), job.keep_float)


def _calibrate(prepared: Path, job: BuildJob) -> Path:
    """Ranges from every calibration sample, once for both static recipes."""
    cache = prepared.with_name("ranges.json")
    if not cache.exists():
        calibrator = quantization.create_calibrator(
            prepared,
            augmented_model_path=str(prepared.with_name("calibration.onnx")),
            use_external_data_format=_is_large(job.fp32),
        )
        calibrator.collect_data(
            Feeds(job.for_fp32_file(), [value.name for value in calibrator.infer_session.get_inputs()])
        )
        calibrate.save_tensors_data(calibrator.compute_data(), cache)
    return cache


def _masked_nodes(graph: onnx.GraphProto, ranges: Any) -> list[str]:
    """Those that handle the huge values of an attention mask, which would leave no levels for the rest."""
    masks = {name for name, data in ranges.items() if not np.min(data.range_value[0]) > -0.9 * MASK_VALUE}
    masks |= {name for name, data in ranges.items() if not np.isfinite(data.range_value[1]).all()}
    for name in masks:
        ranges[name] = calibrate.TensorData(lowest=np.zeros(1, np.float32), highest=np.ones(1, np.float32))
    for tensor in graph.initializer:
        inline = tensor.data_type == tensor.FLOAT and tensor.data_location != tensor.EXTERNAL
        if inline and onnx.numpy_helper.to_array(tensor).min(initial=0) <= -0.9 * MASK_VALUE:
            masks.add(tensor.name)
    return [node.name for node in graph.node if masks.intersection([*node.input, *node.output])]


def _finish(made: Path, path: Path, recipe: dict[str, Any]) -> Built:
    model = ir.load(made)
    shield_float_layers(model)
    save(model, path)
    del model
    made.unlink()
    return Built(recipe | WEIGHTS_RECIPE, count_kernels(path), oldest_onnxruntime=oldest_onnxruntime(path))


def _build_static(job: BuildJob, path: Path, form: Any) -> Built:
    prepared, skipped = preprocess(job.fp32, job.scratch)
    prepared, in_float = _for_static_recipes(prepared, _is_large(job.fp32))
    graph = onnx_file.read_graph(prepared).graph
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
    details = {
        "calibration_samples": len(job.calibration),
        "left_in_float": kept + masked,
        "skipped_steps": skipped,
    }
    return _finish(made, path, recipe | details)


def build_static(job: BuildJob, path: Path) -> Built:
    return _build_static(job, path, quantization.QuantFormat.QOperator)


def build_qdq(job: BuildJob, path: Path) -> Built:
    return _build_static(job, path, quantization.QuantFormat.QDQ)


def build_dynamic(job: BuildJob, path: Path) -> Built:
    prepared, skipped = preprocess(job.fp32, job.scratch)
    kept, made = _kept_float(onnx_file.read_graph(prepared).graph, job), prepared.with_name(path.name)
    quantization.quantize_dynamic(
        prepared,
        made,
        op_types_to_quantize=MATRIX_OPERATORS,
        nodes_to_exclude=kept + [f"{name}_MatMul" for name in kept],  # its name for a Gemm that it has split
        use_external_data_format=_is_large(job.fp32),
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        **WEIGHTS,
    )
    recipe = {"form": "dynamic", "activations": "uint8, scaled per call"}
    return _finish(made, path, recipe | {"left_in_float": kept, "skipped_steps": skipped})
