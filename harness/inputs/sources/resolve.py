"""Tells which form MODEL has. Nothing is loaded here."""

import os
from pathlib import Path
from typing import Any

from harness.core import InputError, limits
from harness.core.options import Options, folder_name
from harness.core.storage import absolute, check_input_file
from harness.inputs.sources.facts import NamedModel
from harness.inputs.sources.live_module import hand_over
from harness.runtimes.torch.loading.builtin import DEFAULT, find_builtin
from harness.runtimes.torch.loading.by_name import HUB_PREFIX, find_module


def resolve(model: Any, options: Options, scratch: Path) -> NamedModel:
    def named(label: str, identity: object, name: str, source: Any, **parts: Any) -> NamedModel:
        if options.model_args and not (source and source.form == "python"):
            raise InputError("--model-args is for a class or function, as in net.py:Net")
        module = source and source.with_weights(options.weights, options.weights_key, options.seed)
        module = module and module.built_with(options.model_args, options.task, options.prompt)
        return NamedModel(label, str(identity), options.name or folder_name(name), module, **parts)

    if not isinstance(model, str | os.PathLike | None):
        kind = type(model).__name__
        return named(kind, kind, kind, hand_over(model, scratch), live=True)
    label = os.fspath(DEFAULT if model is None else model)
    path = Path(label).expanduser()
    if path.suffix.lower() == ".onnx" and not label.lower().startswith(HUB_PREFIX):
        if options.weights:
            raise InputError("--weights is for PyTorch models; an ONNX file holds its own")
        check_input_file(path, limits.MODEL_BYTES)
        return named(label, absolute(path), path.stem, None, onnx=onnx_place(path))
    source = find_module(label)
    if builtin := find_builtin(label):
        return named(label.lower(), label.lower(), label.lower(), source, builtin=builtin)
    if source.form == "hub":
        return named(label, HUB_PREFIX + source.location, Path(source.location).name, source)
    if source.form == "python":
        place, _, attribute = label.rpartition(":")
        stem = Path(place).stem if place.endswith(".py") else place
        return named(label, source.location, f"{stem}-{attribute}", source)
    return named(label, source.location, path.stem, source)


def onnx_place(path: Path) -> Path:
    if not (path := absolute(path)).is_symlink():
        return path
    from harness.graph.reading import beside_side_files  # slow to import

    return beside_side_files(path)
