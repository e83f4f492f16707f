"""PyTorch: the module itself, and the files that PyTorch makes of it."""

from typing import Any

from harness.runtimes.base import Loading, Runtime, Target, Variant

CODE = """\
import torch

torch.set_num_threads({threads})
{setup}
tensors = {{name: {tensor} for name, array in inputs.items()}}
with torch.inference_mode():
    outputs = model({arguments})"""
TENSOR = "torch.from_numpy(array)"
CHANNELS_LAST = (
    f"{TENSOR}.to(memory_format=torch.channels_last if array.ndim == 4 else torch.preserve_format)"
)
FREEZING = "import torch._inductor.config\n\ntorch._inductor.config.freezing = True\n"
JIT = """\
from torch.jit._serialization import load  # torch.jit.load, before PyTorch 2.16

model = load({path!r})"""
INT8 = f'torch.backends.quantized.engine = "x86"\n{JIT}'
PT2E = f"""\
import torchao.quantization.pt2e.quantizer.x86_inductor_quantizer

model = torch.export.load({{path!r}}).module()
{FREEZING}model = torch.compile(model, dynamic=False)"""


def _imports(target: Target) -> tuple[str, ...]:
    from_hub = target.module and target.module.form == "hub"
    return (f"{__name__}.eager", f"{__name__}.loading.hub_model") if from_hub else (f"{__name__}.eager",)


def _variant(
    name: str, module: str, setup: str, file: str | None = None, tensor: str = TENSOR, **details: Any
) -> Variant:
    def code(loading: Loading) -> str:
        lines = setup.format(path=loading.path) if file else loading.module_code + setup
        arguments = loading.arguments or "**tensors" if loading.by_name and not file else "*tensors.values()"
        return CODE.format(threads=loading.threads, setup=lines, tensor=tensor, arguments=arguments)

    details |= {"file": file, "builder": file and f"{__name__}.building.{module}:build", "loading_code": code}
    return Variant(name, f"{__name__}.{module}:load", needs_module=True, runtime=RUNTIME, **details)


RUNTIME = Runtime("torch", _imports, can_fork=True)
EAGER = _variant("torch-eager", "eager", "model = model.eval()", by_default=True)
TORCHSCRIPT = _variant("torchscript", "torchscript", JIT, "model.torchscript.pt", by_default=True)
_LAYOUT = "model = model.eval().to(memory_format=torch.channels_last)"
_TORCHAO: dict[str, Any] = {"packages": ("torchao",), "install_hint": 'pip install ".[torchao]"'}
VARIANTS = (
    EAGER,
    _variant("torch-channels-last", "channels_last", _LAYOUT, tensor=CHANNELS_LAST, by_default=True),
    TORCHSCRIPT,
    _variant("torch-int8", "int8", INT8, "model.torch-int8.pt", precision="int8", by_default=True),
    _variant("torch-compile", "compiled", FREEZING + "model = torch.compile(model.eval(), dynamic=False)"),
    _variant("torch-int8-pt2e", "int8_pt2e", PT2E, "model.torch-int8.pt2", precision="int8", **_TORCHAO),
)
