"""Every variant by name. Another package adds one under the `harness.runtimes` entry point."""

from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from harness.errors import InputError, describe
from harness.runtimes.base import FP32_FILE, Variant
from harness.wording import nearest

ENTRY_POINT = "harness.runtimes"
ORT_LOADER = "harness.runtimes.ort:load"
OPENVINO_LOADER = "harness.runtimes.openvino:load"
EAGER, ORT_FP32, ORT_DYNAMIC, ORT_TUNED = "torch-eager", "ort-fp32", "ort-int8-dynamic", "ort-tuned"
TUNED = {"onnxruntime": ORT_TUNED, "openvino": "openvino-tuned"}


def _torch(name: str, module: str, **details: object) -> Variant:
    fields: dict = {"file": None} | details
    return Variant(name, f"harness.runtimes.{module}:load", needs_module=True, **fields)


def _saved_torch(name: str, module: str, file: str, **details: object) -> Variant:
    return _torch(name, module, file=file, builder=f"harness.exporting.{module}:build", **details)


def _extra(name: str, *more_packages: str) -> dict[str, Any]:
    return {"packages": (name, *more_packages), "install_hint": f'pip install ".[{name}]"'}


def _ort_int8(recipe: str) -> Variant:
    builder = f"harness.exporting.ort_int8:build_{recipe}"
    return Variant(f"ort-int8-{recipe}", ORT_LOADER, "lower", f"model.int8-{recipe}.onnx", builder)


BY_DEFAULT = (
    _torch(EAGER, "torch_eager"),
    _torch("torch-channels-last", "torch_channels_last"),
    _saved_torch("torchscript", "torchscript", "model.torchscript.pt"),
    _saved_torch("torch-int8", "torch_int8", "model.torch-int8.pt", precision="lower"),
    Variant(ORT_FP32, ORT_LOADER, file=FP32_FILE, builder="harness.exporting.onnx_fp32:build"),
    _ort_int8("static"),
    _ort_int8("qdq"),
)
ON_REQUEST = (
    _ort_int8("dynamic"),
    Variant(ORT_TUNED, ORT_LOADER, "lower", None),
    _torch("torch-compile", "torch_compile"),
    _saved_torch(
        "torch-int8-pt2e", "torch_int8_pt2e", "model.torch-int8.pt2", precision="lower", **_extra("torchao")
    ),
    Variant("openvino-fp32", OPENVINO_LOADER, **_extra("openvino")),
    Variant("openvino-bf16", f"{OPENVINO_LOADER}_bf16", "lower", **_extra("openvino")),
    Variant(
        "openvino-int8",
        OPENVINO_LOADER,
        "lower",
        "model.openvino-int8.xml",
        "harness.exporting.openvino_int8:build",
        **_extra("openvino", "nncf"),
    ),
    Variant(TUNED["openvino"], OPENVINO_LOADER, "lower", None, **_extra("openvino")),
)


def variant_names() -> list[str]:
    return [variant.name for variant in BY_DEFAULT + ON_REQUEST] + sorted(
        entry_points(group=ENTRY_POINT).names
    )


def find_variant(name: str) -> Variant:
    for variant in BY_DEFAULT + ON_REQUEST:
        if variant.name == name:
            return variant
    for point in entry_points(group=ENTRY_POINT, name=name):
        try:
            return point.load()
        except Exception as error:
            raise InputError(
                f"the runtime plug-in {point.value} cannot be loaded: {describe(error)}"
            ) from error
    raise InputError(f"unknown variant {name!r}; {nearest(name, variant_names())}")


def missing_package(variant: Variant) -> str | None:
    missing = [package for package in variant.packages if find_spec(package) is None]
    return f"needs {' and '.join(missing)}: {variant.install_hint}".removesuffix(": ") if missing else None
