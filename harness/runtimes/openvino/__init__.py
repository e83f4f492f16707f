"""OpenVINO on the CPU."""

from functools import partial
from typing import Any

from harness.core import Precision
from harness.runtimes.base import Loading, Runtime, Variant

LOADER, BUILDER = f"{__name__}.load:load", f"{__name__}.int8:build"
CODE = """\
import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino

settings = {{"INFERENCE_NUM_THREADS": {threads}, "INFERENCE_PRECISION_HINT": {precision!r}}}
settings["ENABLE_CPU_PINNING"] = False
model = openvino.Core().read_model({path!r})
model.reshape({{name: list(array.shape) for name, array in inputs.items()}})
request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
outputs = request.infer(inputs)"""


def _code(loading: Loading, precision: str = "f32") -> str:
    return CODE.format(**vars(loading), precision=precision)


def _variant(name: str, loader: str, precision: Precision = "fp32", **details: Any) -> Variant:
    details.setdefault("packages", ("openvino",))
    details = {"install_hint": 'pip install ".[openvino]"', "loading_code": _code, **details}
    return Variant(f"openvino-{name}", loader, precision, runtime=Runtime("openvino"), **details)


INT8_FILE, TUNED_FILE = "model.openvino-int8.xml", "model.openvino-tuned-b{batch}-t{threads}.onnx"
VARIANTS = (
    _variant("fp32", LOADER),
    _variant("bf16", f"{LOADER}_bf16", "bf16", loading_code=partial(_code, precision="bf16")),
    _variant("int8", LOADER, "int8", file=INT8_FILE, builder=BUILDER, packages=("openvino", "nncf")),
    _variant("tuned", LOADER, "lower", file=None, tuned_file=TUNED_FILE),
)
