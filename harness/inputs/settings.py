"""A command without --data goes on with the data, weights and preprocessing that the manifest names."""

import os
from pathlib import Path
from typing import Any

from harness.core import InputError, progress
from harness.core.options import PATHS, Options, as_text
from harness.core.storage import absolute
from harness.inputs.data.read import is_path
from harness.inputs.sources.facts import NamedModel
from harness.records import Manifest

SCALING = ("normalize", "mean", "std", "processor", "transform")
RECALLED = (
    *PATHS, "normalize", "mean", "std", "processor", "resize", "input_shape", "classes", "sequence_length",
    "free_size", "output_kind", "epochs", "seed", "opset", "calibration_samples", "keep_float",
    "atol", "min_sqnr", "max_drop", "max_class_drop", "weights_key", "model_args", "task", "columns",
    "encoding", "letterbox", "prompt", "sample_rate", "ignore_label",
)  # fmt: skip
NOT_RECALLABLE = "python"  # the options that were given as Python objects


def to_settings(model: NamedModel, options: Options) -> dict[str, Any]:
    settings: dict[str, Any] = {"model": model.identity}
    for name, value in options.given().items():
        if name == "transform" or (name in PATHS and not is_path(value)):
            settings.setdefault(NOT_RECALLABLE, []).append(name)
        elif name in PATHS:
            settings[name] = str(absolute(Path(value)))
        elif name in RECALLED:
            settings[name] = value if isinstance(value, list) else as_text(value)
    return settings


def recall(
    model: NamedModel, options: Options, manifest: Manifest | None, forget: tuple[str, ...]
) -> Options:
    settings = manifest.settings if manifest else {}
    if options.data is not None or model.live or settings.get("model") != model.identity:
        return options
    given = options.given()
    superseded = forget + (SCALING if given.keys() & SCALING else ())
    if given.keys() & {"resize", "letterbox", "processor", "transform"}:
        superseded += ("letterbox",)
    if "letterbox" in given:
        superseded += ("resize",)
    if "weights" in (*given, *forget):
        superseded += ("weights_key",)
    if lost := [name for name in settings.get(NOT_RECALLABLE, ()) if name not in (*given, *superseded)]:
        made = f"{options.exports / model.name} was made with {' and '.join(lost)} given in Python"
        raise InputError(f"{made}. Give that again, or another --name")
    recalled = {n: v for n, v in settings.items() if n in RECALLED and n not in given and n not in superseded}
    for name in recalled.keys() & PATHS:
        recalled[name] = min(recalled[name], os.path.relpath(recalled[name]), key=len)
    if "data" in recalled:
        progress.step(f"Going on with {recalled['data']}, which the manifest names")
    return Options(**recalled, **given)
