"""OpenVINO on the CPU."""

from functools import partial
from typing import Any

from harness.core import Precision
from harness.runtimes.base import BIND_BUFFERS, BOUND, CallOption, Loading, Runtime, Variant

LOADER, BUILDER = f"{__name__}.load:load", f"{__name__}.int8:build"
CODE = """\
import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino

settings = {{"INFERENCE_NUM_THREADS": {threads}, "INFERENCE_PRECISION_HINT": {precision!r}}}
settings["ENABLE_CPU_PINNING"] = False
model = openvino.Core().read_model({path!r})
{reshape}request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
outputs = request.infer(inputs)"""
RESHAPE = "model.reshape({name: list(array.shape) for name, array in inputs.items()})\n"
BOUND_CODE = """

# For inputs of these shapes, from one thread at a time. Each call overwrites the last one's outputs.
buffers = {name: request.get_tensor(name).data for name in inputs}
results = [tensor.data for tensor in request.output_tensors]


def run(inputs):
    for name, array in buffers.items():
        array[...] = inputs[name]
    request.infer(share_outputs=True)
    return results


outputs = run(inputs)"""
IN_BF16 = CallOption("bf16", "compute in BF16 whatever is not INT8", precision="bf16")
RUNTIME = Runtime("openvino", call_options=(IN_BF16, BIND_BUFFERS))


def _code(loading: Loading, precision: str = "f32") -> str:
    precision = "bf16" if IN_BF16.name in loading.call else precision
    code = CODE.format(**vars(loading), precision=precision, reshape="" if loading.shapes_vary else RESHAPE)
    return code + BOUND_CODE if BOUND in loading.call else code


def _variant(name: str, loader: str, precision: Precision = "fp32", **details: Any) -> Variant:
    details.setdefault("packages", ("openvino",))
    details = {"install_hint": 'pip install ".[openvino]"', "loading_code": _code, **details}
    return Variant(f"openvino-{name}", loader, precision, runtime=RUNTIME, **details)


INT8_FILE, TUNED_FILE = "model.openvino-int8.xml", "model.openvino-tuned-b{batch}-t{threads}.onnx"
VARIANTS = (
    _variant("fp32", LOADER),
    _variant("bf16", f"{LOADER}_bf16", "bf16", loading_code=partial(_code, precision="bf16")),
    _variant("int8", LOADER, "int8", file=INT8_FILE, builder=BUILDER, packages=("openvino", "nncf")),
    _variant("tuned", LOADER, "lower", file=None, tuned_file=TUNED_FILE),
)
