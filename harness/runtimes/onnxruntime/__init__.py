"""onnxruntime on the CPU."""

from functools import partial
from typing import Any

from harness.runtimes.base import BOUND, Loading, Runtime, Variant
from harness.runtimes.onnxruntime.call_options import SETTINGS, session_settings

LOADER = f"{__name__}.load:load"
RUNTIME = Runtime(
    "onnxruntime", lambda _: (LOADER,), can_fork=True, is_onnxruntime=True, call_options=tuple(SETTINGS)
)
CODE = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
{settings}
path = {path!r}
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
outputs = session.run(None, {feed})"""
BOUND_CODE = """

# For inputs of these shapes, from one thread at a time. Each call overwrites the last one's outputs.
buffers = {name: array.copy() for name, array in inputs.items()}
results = [array.copy() for array in outputs]
binding = session.io_binding()
for name, array in buffers.items():
    binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
for output, array in zip(session.get_outputs(), results):
    binding.bind_ortvalue_output(output.name, onnxruntime.OrtValue.ortvalue_from_numpy(array))


def run(inputs):
    for name, array in buffers.items():
        array[...] = inputs[name]
    session.run_with_iobinding(binding)
    return results


outputs = run(inputs)"""
BY_NAME_OR_PLACE = "{x.name: inputs.get(x.name, a) for x, a in zip(session.get_inputs(), inputs.values())}"


def _code(loading: Loading) -> str:
    settings = "\n".join(
        f'options.add_session_config_entry("{name}", "{value}")'
        if "." in name
        else f"options.{name} = {value}"
        for name, value in session_settings(loading.call, loading.threads).items()
    )
    feed = "inputs" if loading.by_name else BY_NAME_OR_PLACE
    code = CODE.format(settings=settings, path=loading.path, feed=feed)
    return code + BOUND_CODE if BOUND in loading.call else code


def _int8(recipe: str, **details: Any) -> Variant:
    file, builder = f"model.int8-{recipe}.onnx", f"{__name__}.int8:build_{recipe}"
    return _variant(f"ort-int8-{recipe}", LOADER, "int8", file, builder, **details)


_variant = partial(Variant, loading_code=_code, runtime=RUNTIME)
ORT_FP32 = _variant("ort-fp32", LOADER, by_default=True, portable=True)  # the export itself makes its file
ORT_STATIC = _int8("static", by_default=True)
ORT_QDQ = _int8("qdq", by_default=True, portable=True)
ORT_DYNAMIC = _int8("dynamic", calibrates=False)
ORT_TUNED = _variant("ort-tuned", LOADER, "lower", None, tuned_file="model.tuned-b{batch}-t{threads}.onnx")
VARIANTS = (ORT_FP32, ORT_STATIC, ORT_QDQ, ORT_DYNAMIC, ORT_TUNED)
