"""Rivals built from our FP32 file with their own tools, and one paired run that times them beside ours."""

import logging
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nncf
import openvino
from onnxruntime import quantization

from harness.commands.opening import open_model
from harness.core.options import Options
from harness.evaluate.parity.check import Checker
from harness.evaluate.processes import Loadable
from harness.evaluate.timing import stats
from harness.evaluate.timing.session import measure
from harness.inputs.model_data import read_data
from harness.records.variants import VariantFile
from harness.runtimes import Target
from harness.runtimes.registry import find_variant

logging.getLogger().setLevel(logging.ERROR)
nncf.disable_logging()

STOCK, FP32, BF16 = "stock INT8", "onnxruntime FP32", "OpenVINO BF16"
UINT8 = {"activation_type": quantization.QuantType.QUInt8}
OPERATORS = {"quant_format": quantization.QuantFormat.QOperator}
OTHER_RECIPES = {
    "QDQ uint8": UINT8,
    "QDQ uint8 per channel": UINT8 | {"per_channel": True},
    "operators uint8": UINT8 | OPERATORS,
    "operators uint8 per channel": UINT8 | OPERATORS | {"per_channel": True},
}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def contender(name, path, variant="ort-fp32", **details):
    return Loadable(VariantFile(name=name, **details), find_variant(variant), Target(Path(path).resolve()))


@contextmanager
def model_data(model, options):
    with open_model(model, Options(**options), exports=False) as (workspace, loaded):
        data = read_data(workspace, loaded)
        workspace.workers.close()
        yield data


def check_as_lossy(contenders, data, batch):
    """Each one's check, against the first."""
    lossy = [
        replace(each, file=each.file.model_copy(update={"precision": "lower"})) for each in contenders[1:]
    ]
    return {
        key: each.check
        for key, each in Checker(contenders[0], data, Options()).check_all(lossy, [batch]).items()
    }


def static(name, fp32, feeds, folder, **recipe):
    quantization.quantize_static(fp32, folder / f"{name}.onnx", Reader(feeds), **recipe)
    return contender(name, folder / f"{name}.onnx")


def dynamic(fp32, folder):
    quantization.quantize_dynamic(fp32, folder / "dynamic.onnx", extra_options={"DefaultTensorType": 1})
    return contender("quantize_dynamic", folder / "dynamic.onnx")


def on_openvino(name, model, folder):
    openvino.save_model(model, folder / f"model.{name}.xml", compress_to_fp16=False)
    return contender(name, folder / f"model.{name}.xml", "openvino-fp32")


def all_stock(fp32, feeds, folder):
    """onnxruntime FP32 comes first, as the baseline."""
    prepared = folder / "prepared.onnx"
    quantization.quant_pre_process(fp32, prepared, skip_symbolic_shape=True)
    rivals = [contender(FP32, fp32), static(STOCK, fp32, feeds, folder), dynamic(prepared, folder)]
    rivals += [static(name, prepared, feeds, folder, **recipe) for name, recipe in OTHER_RECIPES.items()]
    by_nncf = on_openvino(
        "OpenVINO NNCF", nncf.quantize(openvino.Core().read_model(fp32), nncf.Dataset(feeds)), folder
    )
    # Where the CPU has BF16, OpenVINO's default is to use it for whatever is not INT8.
    with_bf16 = contender("OpenVINO NNCF with BF16", by_nncf.target.path, "openvino-bf16")
    return [*rivals, by_nncf, with_bf16, contender(BF16, fp32, "openvino-bf16")]


def race(contenders, feeds, cells, seconds):
    """For each cell: the microseconds of each contender, and a function for one's speedup over another."""
    measured = measure(contenders, feeds, cells, seconds, Options())
    for key, error in measured.errors.items():
        print(f"{key}: {error}")
    running = [each for each in contenders if each.key not in measured.errors]
    for cell, rounds in measured.rounds.items():
        times = {c.key: 1e6 * stats.typical_seconds(rounds, c.key) for c in running if c.file.serves(cell)}
        yield cell, times, lambda ours, theirs, rounds=rounds: stats.speedup(rounds, ours, theirs, FP32)


def shown(ratio):
    return f"{ratio.value:.2f}× ({ratio.low:.2f}–{ratio.high:.2f})" if ratio else "–"
