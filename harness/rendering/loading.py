"""The few lines that load a recommended file as it was timed."""

from pathlib import PurePath

from harness.records.results import Recommendation, Results
from harness.rendering import figures

ONNXRUNTIME = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession({path!r}, options, providers=["CPUExecutionProvider"])
outputs = session.run(None, inputs)"""
OPENVINO = """\
import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino

settings = {{"INFERENCE_NUM_THREADS": {threads}, "INFERENCE_PRECISION_HINT": {precision!r}}}
model = openvino.Core().read_model({path!r})
model.reshape({{name: list(array.shape) for name, array in inputs.items()}})
request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
outputs = request.infer(inputs)"""
TORCH = """\
import torch

torch.set_num_threads({threads})
{setup}
with torch.inference_mode():
    outputs = model(*map(torch.from_numpy, inputs.values()))"""
FREEZING = "import torch._inductor.config\n\ntorch._inductor.config.freezing = True\n"
TORCH_SETUP = {
    "torch-eager": "model = model.eval()",
    "torch-channels-last": "model = model.eval().to(memory_format=torch.channels_last)",
    "torch-compile": FREEZING + "model = torch.compile(model.eval(), dynamic=False)",
    "torch-int8-pt2e": (
        "import torchao.quantization.pt2e.quantizer.x86_inductor_quantizer\n\n"
        "model = torch.export.load({path!r}).module()\n"
        f"{FREEZING}model = torch.compile(model, dynamic=False)"
    ),
    "torchscript": "model = torch.jit.load({path!r})",
    "torch-int8": 'torch.backends.quantized.engine = "x86"\nmodel = torch.jit.load({path!r})',
}


def loading_lines(results: Results, choice: Recommendation) -> str | None:
    path = str(PurePath(results.export_folder or "", choice.file or ""))
    if results.export_folder is None or choice.variant.startswith("ort-"):
        code = ONNXRUNTIME.format(threads=choice.threads, path=path)
    elif choice.variant.startswith("openvino-"):
        precision = "bf16" if choice.variant.endswith("bf16") else "f32"
        code = OPENVINO.format(threads=choice.threads, path=path, precision=precision)
    elif choice.variant in TORCH_SETUP:
        code = TORCH.format(threads=choice.threads, setup=TORCH_SETUP[choice.variant].format(path=path))
    else:
        return None
    tensors = results.signature.inputs if results.signature else []
    inputs = ", ".join(f"{tensor.name!r}: {tensor.dtype} array of {tensor.shape!r}" for tensor in tensors)
    return f"# For {figures.cell(choice.batch, choice.threads)}. inputs = {{{inputs}}}\n{code}"
