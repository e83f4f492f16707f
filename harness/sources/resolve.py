"""Tells which form MODEL has. Nothing is loaded here."""

import os
import re
import zipfile
from pathlib import Path
from typing import Any

from harness import limits
from harness.errors import InputError
from harness.options import Options, folder_name
from harness.sources.builtin import DEFAULT, builtin_names, find_builtin
from harness.sources.facts import Model
from harness.sources.live_module import hand_over
from harness.sources.source import ModuleSource
from harness.storage import absolute, check_input_file
from harness.wording import nearest

HUB_PREFIX = "hf:"
FORMS = "file.py:NAME, package.module:NAME, hf:NAME, or a .onnx, .pt2 or TorchScript file"


def resolve(model: Any, options: Options, scratch: Path) -> Model:
    def source(form: Any, location: object) -> ModuleSource:
        weights = options.weights and absolute(options.weights)
        return ModuleSource(form, str(location), weights, options.seed, options.weights_key)

    def named(label: str, identity: object, name: str, **parts: Any) -> Model:
        return Model(label, str(identity), options.name or folder_name(name), **parts)

    if options.weights:
        check_input_file(options.weights, limits.MODEL_BYTES)
    if not isinstance(model, str | os.PathLike | None):
        kind = type(model).__name__
        return named(kind, kind, kind, module=source(*hand_over(model, scratch)), live=True)
    label = os.fspath(DEFAULT if model is None else model)
    path = Path(label).expanduser()
    if builtin := find_builtin(label):
        name = label.lower()
        return named(name, name, name, module=source("python", builtin.build), builtin=builtin)
    if label.lower().startswith(HUB_PREFIX):
        place = hub_place(label)
        return named(label, HUB_PREFIX + place, Path(place).name, module=source("hub", place))
    if path.suffix.lower() == ".onnx":
        if options.weights:
            raise InputError("--weights is for PyTorch models; an ONNX file holds its own")
        check_input_file(path, limits.MODEL_BYTES)
        return named(label, absolute(path), path.stem, onnx=onnx_place(path))
    place, _, attribute = label.rpartition(":")
    if place and re.fullmatch(r"[\w.]+", attribute) and not path.exists():
        stem = place
        if place.endswith(".py"):
            file = Path(place).expanduser()
            check_input_file(file, limits.TEXT_BYTES)
            place, stem = str(file.resolve()), file.stem
        return named(
            label,
            f"{place}:{attribute}",
            f"{stem}-{attribute}",
            module=source("python", f"{place}:{attribute}"),
        )
    if path.suffix == ".py":
        raise InputError(f"name the class or function in {label}, as in {label}:build")
    if label and path.is_dir():
        raise InputError(f"{label} is a folder; for a Hugging Face model, write hf:{label}")
    if not path.suffix and not path.exists():
        raise InputError(f"unknown model {label!r}; {nearest(label, builtin_names())} (or give {FORMS})")
    return named(label, path.resolve(), path.stem, module=source(_archive_form(path), path.resolve()))


def onnx_place(path: Path) -> Path:
    if not (path := absolute(path)).is_symlink():
        return path
    from harness.sources import onnx_file  # slow to import

    return onnx_file.beside_side_files(path)


def hub_place(label: str) -> str:
    name = label[len(HUB_PREFIX) :] if label.lower().startswith(HUB_PREFIX) else label
    folder = Path(name).expanduser()
    if not name:
        raise InputError("hf: needs a Hugging Face id or folder after it")
    return str(folder.resolve()) if folder.is_dir() else name


def _archive_form(path: Path) -> str:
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
