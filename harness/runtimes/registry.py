"""Every variant by name: the `VARIANTS` of each folder here, and those of plug-ins."""

import functools
import pkgutil
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from harness.core import InputError, describe, nearest
from harness.runtimes.base import Variant

ENTRY_POINT = "harness.runtimes"


@functools.cache
def own_variants() -> list[Variant]:
    """PyTorch's come first, since the baseline is one of them."""
    folders = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.ispkg]
    found = [variant for name in folders for variant in import_module(f"{__package__}.{name}").VARIANTS]
    return sorted(found, key=lambda variant: not variant.needs_module)


def variant_names() -> list[str]:
    return [variant.name for variant in own_variants()] + sorted(entry_points(group=ENTRY_POINT).names)


def find_variant(name: str) -> Variant:
    for variant in own_variants():
        if variant.name == name:
            return variant
    for point in entry_points(group=ENTRY_POINT, name=name):
        try:
            return point.load()
        except Exception as error:
            message = f"the runtime plug-in {point.value} cannot be loaded: {describe(error)}"
            raise InputError(message) from error
    raise InputError(f"unknown variant {name!r}; {nearest(name, variant_names())}")


def tuned_variants(runtime: str) -> list[Variant]:
    """With "all", onnxruntime's comes first."""
    tuned = [each for each in own_variants() if each.tuned_file]
    if runtime != "all":
        return [each for each in tuned if each.runtime.name == runtime]
    installed = [each for each in tuned if not missing_package(each)]
    return sorted(installed, key=lambda variant: not variant.runtime.is_onnxruntime)


def missing_package(variant: Variant) -> str | None:
    missing = [package for package in variant.packages if find_spec(package) is None]
    return f"needs {' and '.join(missing)}: {variant.install_hint}".removesuffix(": ") if missing else None
