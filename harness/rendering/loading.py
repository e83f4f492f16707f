"""The few lines that load a recommended file as it was timed."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from harness.records.model import Signature
from harness.records.results import Results
from harness.rendering import figures
from harness.rendering.markup import Block, Code, Heading, Text

ONNXRUNTIME = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
path = {path!r}
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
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
    outputs = model(*({tensor} for array in inputs.values()))"""
TENSOR = "torch.from_numpy(array)"
CHANNELS_LAST = (
    f"{TENSOR}.to(memory_format=torch.channels_last if array.ndim == 4 else torch.preserve_format)"
)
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


def _template(variant: str, exported: bool) -> str | None:
    """With {path} and {threads} left to fill in."""
    if not exported or variant.startswith("ort-"):
        return ONNXRUNTIME
    if variant.startswith("openvino-"):
        return OPENVINO.replace("{precision!r}", repr("bf16" if variant.endswith("bf16") else "f32"))
    if variant in TORCH_SETUP:
        tensor = CHANNELS_LAST if variant == "torch-channels-last" else TENSOR
        return TORCH.replace("{setup}", TORCH_SETUP[variant]).replace("{tensor}", tensor)
    return None


def loading_blocks(
    files: Sequence[tuple[str, str | None, int, int]], folder: str | None, signature: Signature | None
) -> Iterator[Block]:
    """One example for each way of loading. `files` has each variant, file, batch size and thread count."""
    tensors = signature.inputs if signature else []
    inputs = ", ".join(f"{tensor.name!r}: {tensor.dtype} array of {tensor.shape!r}" for tensor in tensors)
    examples: dict[str, str] = {}
    for variant, file, batch, threads in files:
        if template := _template(variant, folder is not None):
            code = template.format(threads=threads, path=str(PurePath(folder or "", file or "")))
            examples.setdefault(
                template, f"# For {figures.cell(batch, threads)}. inputs = {{{inputs}}}\n{code}"
            )
    if examples:
        yield Heading("Load the recommended file")
        if len(files) > len(examples):
            yield Text("For another row of the first table, put in its file and its thread count.")
        yield from (Code(code, "python") for code in examples.values())


def loading_recommended(results: Results) -> Iterator[Block]:
    files = [(row.variant, row.file, row.batch, row.threads) for row in results.recommendations]
    return loading_blocks(files, results.export_folder, results.signature)
