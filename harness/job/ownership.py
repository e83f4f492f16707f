"""Refuses, before any work, an export folder in which a run would replace what is not the harness's."""

import re
from collections.abc import Iterable
from pathlib import Path

from harness.errors import InputError
from harness.output_folder import OutputFolder
from harness.records.manifest import Manifest
from harness.runtimes.registry import BY_DEFAULT, ON_REQUEST

TUNED_FILE = re.compile(r"(\w+-)?tuned-b\d+-t\d+\.onnx")
BUILT_FILES = {variant.file.removeprefix("model.") for variant in BY_DEFAULT + ON_REQUEST if variant.file}


def _is_reserved(name: str) -> bool:
    """Whether the harness writes a file of this name: a variant's own, its side file, or the rejected one."""
    match = re.fullmatch(r"model\.(.+?)(\.data)?|(.+)\.rejected", re.sub(r"\.bin$", ".xml", name))
    stem = match and (match[1] or match[3])
    return bool(stem and (stem in BUILT_FILES or TUNED_FILE.fullmatch(stem)))


def own_manifest(folder: OutputFolder) -> Manifest | None:
    if not (folder.path / Manifest.file_name).exists():
        return None
    if not Manifest.is_own(folder.path / Manifest.file_name):
        folder.refuse_to_replace([Manifest.file_name])
    return Manifest.find(folder.path)


def refuse_to_replace(folder: OutputFolder, manifest: Manifest | None, inputs: Iterable[Path]) -> None:
    listed = {name for v in (manifest.variants if manifest else ()) for name in (v.file, *v.side_files)}
    for path in inputs:
        place = path.expanduser().resolve()
        if place.parent == folder.path and (place.name in listed or _is_reserved(place.name)):
            raise InputError(f"{path} is an input, and this run would replace it. Choose another --name")
    present = [file.name for file in folder.path.glob("*")]
    folder.refuse_to_replace(name for name in present if _is_reserved(name) and name not in listed)
