"""The few lines that load a recommended file as it was timed."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from harness.records.model import Signature
from harness.records.results import Results, TimedModule
from harness.rendering import figures
from harness.rendering.markup import Block, Code, Heading, Text

INPUTS = """\
import numpy

# For {cell}. Put your own arrays here.
inputs = {{{arrays}}}
"""
ONNXRUNTIME = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
path = {path!r}
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
outputs = session.run(None, {feed})"""
# A ready file may call its inputs by other names than the baseline does.
BY_NAME_OR_PLACE = "{x.name: inputs.get(x.name, a) for x, a in zip(session.get_inputs(), inputs.values())}"
OPENVINO = """\
import os

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino

settings = {{"INFERENCE_NUM_THREADS": {threads}, "INFERENCE_PRECISION_HINT": {precision!r}}}
settings["ENABLE_CPU_PINNING"] = False
model = openvino.Core().read_model({path!r})
model.reshape({{name: list(array.shape) for name, array in inputs.items()}})
request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
outputs = request.infer(inputs)"""
TORCH = """\
import torch

torch.set_num_threads({threads})
{module}{setup}
tensors = {{name: {tensor} for name, array in inputs.items()}}
with torch.inference_mode():
    outputs = model({arguments})"""
MODULE = "from harness.runtimes import load_module\n\nmodel = load_module({arguments})\n"
LIVE_MODULE = "# `model` is the module that you gave.\n"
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


def _module(module: TimedModule | None) -> str:
    if module is None or module.model is None:
        return LIVE_MODULE
    options = (f"{name}={value!r}" for name, value in module.options.items())
    return MODULE.format(arguments=", ".join([repr(module.model), *options]))


def _code(
    variant: str, file: str | None, threads: int, folder: str | None, module: TimedModule | None
) -> str | None:
    path = str(PurePath(folder or "", file or ""))
    if folder is None or variant.startswith("ort-"):
        return ONNXRUNTIME.format(
            threads=threads, path=path, feed=BY_NAME_OR_PLACE if folder is None else "inputs"
        )
    if variant.startswith("openvino-"):
        return OPENVINO.format(
            threads=threads, path=path, precision="bf16" if variant.endswith("bf16") else "f32"
        )
    if variant not in TORCH_SETUP:
        return None
    return TORCH.format(
        threads=threads,
        module="" if file else _module(module),
        setup=TORCH_SETUP[variant].format(path=path),
        tensor=CHANNELS_LAST if variant == "torch-channels-last" else TENSOR,
        arguments="**tensors" if not file and module and module.takes_keywords else "*tensors.values()",
    )


def _inputs(signature: Signature | None, batch: int, threads: int) -> str:
    arrays = (
        [
            f"{tensor.name!r}: numpy.ones({(batch, *signature.timed_shapes[tensor.name])}, {tensor.dtype!r})"
            for tensor in signature.inputs
        ]
        if signature
        else []
    )
    return INPUTS.format(cell=figures.cell(batch, threads), arrays=", ".join(arrays))


def loading_blocks(
    files: Sequence[tuple[str, str | None, int, int]],
    folder: str | None,
    signature: Signature | None,
    module: TimedModule | None = None,
) -> Iterator[Block]:
    """One example for each way of loading. `files` has each variant, file, batch size and thread count."""
    examples: dict[str | None, str] = {}
    for variant, file, batch, threads in files:
        if code := _code(variant, file, threads, folder, module):
            way = _code(variant, file and "any file", 1, folder, module)
            examples.setdefault(way, f"{_inputs(signature, batch, threads)}\n{code}")
    if examples:
        yield Heading("Load the recommended file")
        if len(files) > len(examples):
            yield Text("For another row of the first table, put in its file and its thread count.")
        yield from (Code(code, "python") for code in examples.values())


def loading_recommended(results: Results) -> Iterator[Block]:
    files = [(row.variant, row.file, row.batch, row.threads) for row in results.recommendations]
    return loading_blocks(files, results.export_folder, results.signature, results.module)
