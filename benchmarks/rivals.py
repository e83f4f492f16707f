"""Rivals built from our FP32 file with their own tools, and one paired run that times them beside ours."""

import functools
import itertools
import logging
import math
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nncf
import openvino
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

from harness.commands.opening import open_model
from harness.core import Unavailable
from harness.core.imports import resolve_for_good
from harness.core.options import Options
from harness.evaluate.parity.check import Checker
from harness.evaluate.processes import Loadable
from harness.evaluate.timing import calls, stats
from harness.evaluate.timing.session import measure
from harness.graph.layer_timer import peak_macs_per_second
from harness.inputs.model_data import read_data
from harness.records import Cell, Manifest
from harness.records.variants import VariantFile
from harness.reporting.numbers import decibels, duration
from harness.runtimes import Target
from harness.runtimes.registry import find_variant

logging.getLogger().setLevel(logging.ERROR)
nncf.disable_logging()

STOCK, FP32, BF16 = "stock INT8", "onnxruntime FP32", "OpenVINO BF16"
FUSED, CHECKED_BATCH, RACE_SECONDS = "transformer optimizer", 8, 8
RIVALS_RACED, PEAK_TRIES = 4, 40  # a host can halve its speed for seconds, which upsets a brief timing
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


def dynamic(fp32, folder, name="quantize_dynamic", **recipe):
    quantization.quantize_dynamic(
        fp32, folder / f"{name}.onnx", extra_options={"DefaultTensorType": 1}, **recipe
    )
    return contender(name, folder / f"{name}.onnx")


def on_openvino(name, model, folder):
    openvino.save_model(model, folder / f"model.{name}.xml", compress_to_fp16=False)
    return contender(name, folder / f"model.{name}.xml", "openvino-fp32")


def all_stock(fp32, feeds, folder, transformer=None):
    """onnxruntime FP32 comes first, as the baseline. `transformer` is the kind that its optimizer is told."""
    prepared = folder / "prepared.onnx"
    quantization.quant_pre_process(fp32, prepared, skip_symbolic_shape=True)
    rivals = [contender(FP32, fp32), static(STOCK, fp32, feeds, folder), dynamic(prepared, folder)]
    if transformer:
        optimizer.optimize_model(str(fp32), transformer).save_model_to_file(
            str(fused := folder / "fused.onnx")
        )
        rivals += [contender(FUSED, fused), dynamic(fused, folder, f"{FUSED}, quantize_dynamic")]
        rivals.append(dynamic(fused, folder, f"{FUSED}, quantize_dynamic per channel", per_channel=True))
        recipe = UINT8 | {"per_channel": True, "op_types_to_quantize": ["MatMul"]}
        rivals.append(static("QDQ uint8 on products", prepared, feeds, folder, **recipe))
    else:
        rivals += [static(name, prepared, feeds, folder, **recipe) for name, recipe in OTHER_RECIPES.items()]
    kind = nncf.ModelType.TRANSFORMER if transformer else None
    quantized = nncf.quantize(openvino.Core().read_model(fp32), nncf.Dataset(feeds), model_type=kind)
    by_nncf = on_openvino("OpenVINO NNCF", quantized, folder)
    # Where the CPU has BF16, OpenVINO's default is to use it for whatever is not INT8.
    with_bf16 = contender("OpenVINO NNCF with BF16", by_nncf.target.path, "openvino-bf16")
    as_it_is = [contender("OpenVINO FP32", fp32, "openvino-fp32"), contender(BF16, fp32, "openvino-bf16")]
    return [*rivals, by_nncf, with_bf16, *as_it_is]


def rough_seconds(rival, feed, threads):
    try:
        runner = resolve_for_good(rival.variant.loader)(rival.target, threads)
    except Unavailable:
        return math.inf
    if runner.specialize and not rival.target.shapes_vary:
        runner.specialize(feed)
    call = runner.bind(feed)
    return min(calls.settle(call), calls.time_calls(call, 0.2).min() / 1e9)


def standings(tuning, data, rivals):
    """For each cell, our answer beside the fastest rival that keeps parity. FP32 and the likeliest are raced."""

    def as_deployed(each, call=()):
        return replace(each, target=replace(each.target, call=call, shapes_vary=data.signature.real_batches))

    @functools.cache
    def keeps_parity(key):
        checked = key == FP32 or check_as_lossy([rivals[FP32], rivals[key]], data, CHECKED_BATCH)[key]
        return checked is True or checked.status == "ok"

    rivals, folder = {each.key: as_deployed(each) for each in rivals}, Path(tuning.export_folder)
    macs = Manifest.read(folder / Manifest.file_name).inspection.macs
    peak = max(peak_macs_per_second.__wrapped__() for _ in range(PEAK_TRIES))
    for tuned in tuning.answers:
        cell, feed = Cell(tuned.batch, tuned.threads), data.feed(tuned.batch)
        ranked = sorted(rivals, key=lambda key: rough_seconds(rivals[key], feed, cell.threads))
        passing = list(dict.fromkeys([FP32, *itertools.islice(filter(keeps_parity, ranked), RIVALS_RACED)]))
        file = contender("file", folder / tuned.file, tuned.variant)
        rounding = tuple(name for name in tuned.call if name == "bf16")
        ours = [as_deployed(file, rounding)]
        if rounding != tuned.call:
            ours.append(as_deployed(contender("call", folder / tuned.file, tuned.variant), tuned.call))
        entrants = [*(rivals[key] for key in passing), *ours]
        ((_, times, speedup),) = race(entrants, {cell.batch: feed}, [cell], RACE_SECONDS)
        best, answer = min(passing, key=times.get), ours[-1].key
        yield {
            **cell._asdict(),
            "runtime": tuned.variant.removesuffix("-tuned"),
            "per call": duration(times[answer]),
            "over FP32": f"{speedup(answer, FP32).value:.2f}×",
            "fastest rival that keeps parity": best,
            "over that": shown(speedup(answer, best)),
            "signal to noise": decibels(tuned.parity.sqnr_db),
            "of which the call": f"{speedup(answer, 'file').value:.2f}×" if answer != "file" else "–",
            "GMAC/s": round(macs * cell.batch / times[answer] / 1e3),
            "INT8 peak": round(cell.threads * peak / 1e9),
        }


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
