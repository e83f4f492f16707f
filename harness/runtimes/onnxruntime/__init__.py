"""onnxruntime on the CPU."""

from functools import partial
from typing import Any

from harness.runtimes.base import Loading, Runtime, Variant

LOADER = f"{__name__}.load:load"
RUNTIME = Runtime("onnxruntime", lambda _: (LOADER,), can_fork=True, is_onnxruntime=True)
CODE = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
path = {path!r}
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
outputs = session.run(None, {feed})"""
BY_NAME_OR_PLACE = "{x.name: inputs.get(x.name, a) for x, a in zip(session.get_inputs(), inputs.values())}"


def _code(loading: Loading) -> str:
    return CODE.format(**vars(loading), feed="inputs" if loading.by_name else BY_NAME_OR_PLACE)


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
