"""Tells which PyTorch module a name or a path means. Nothing is loaded here."""

import re
import zipfile
from pathlib import Path
from typing import Literal

from harness.core import InputError, limits, nearest
from harness.core.storage import check_input_file
from harness.runtimes.base import ModuleSource
from harness.runtimes.torch.loading.builtin import builtin_names, find_builtin

HUB_PREFIX = "hf:"
FORMS = "file.py:NAME, package.module:NAME, hf:NAME, or a .onnx, .pt2 or TorchScript file"


def find_module(label: str) -> ModuleSource:
    path = Path(label).expanduser()
    if builtin := find_builtin(label):
        return ModuleSource("python", builtin.build)
    if label.lower().startswith(HUB_PREFIX):
        return ModuleSource("hub", hub_place(label))
    place, _, attribute = label.rpartition(":")
    if place and re.fullmatch(r"[\w.]+", attribute) and not path.exists():
        if place.endswith(".py"):
            check_input_file(file := Path(place).expanduser(), limits.TEXT_BYTES)
            place = str(file.resolve())
        return ModuleSource("python", f"{place}:{attribute}")
    if path.suffix == ".py":
        raise InputError(f"name the class or function in {label}, as in {label}:build")
    if label and path.is_dir():
        raise InputError(f"{label} is a folder; for a Hugging Face model, write hf:{label}")
    if not path.suffix and not path.exists():
        raise InputError(f"unknown model {label!r}; {nearest(label, builtin_names())} (or give {FORMS})")
    return ModuleSource(_archive_form(path), str(path.resolve()))


def hub_place(label: str) -> str:
    name = label[len(HUB_PREFIX) :] if label.lower().startswith(HUB_PREFIX) else label
    folder = Path(name).expanduser()
    if not name:
        raise InputError("hf: needs a Hugging Face id or folder after it")
    return str(folder.resolve()) if folder.is_dir() else name


def _archive_form(path: Path) -> Literal["program", "torchscript"]:
    check_input_file(path, limits.MODEL_BYTES)
    weights_only = f"{path} holds weights but no model; give the model as file.py:NAME with --weights {path}"
    if path.suffix.lower() == ".safetensors":
        raise InputError(weights_only)
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(member).name for member in archive.namelist()}
    except zipfile.BadZipFile:
        raise InputError(f"{path} is cut off, or is not a model; MODEL is {FORMS}") from None
    if "archive_format" in members or path.suffix.lower() == ".pt2":
        return "program"
    if "constants.pkl" in members:
        return "torchscript"
    raise InputError(weights_only)
