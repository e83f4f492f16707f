"""Refuses, before any work, an export folder in which a run would replace what is not the harness's."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.core import InputError
from harness.core.options import PATHS, Options
from harness.core.output_folder import OutputFolder
from harness.inputs.data.read import is_path
from harness.inputs.sources.facts import NamedModel
from harness.inputs.stages import Workspace
from harness.records import Manifest
from harness.runtimes.registry import own_variants
from harness.tasks.preprocessing.stored import FILE_NAME


def _is_reserved(name: str) -> bool:
    """Whether the harness writes a file of this name: a variant's own, its side file, or the rejected one."""
    if name == FILE_NAME:
        return True
    match = re.fullmatch(r"model\.(.+?)(\.data)?|(.+)\.rejected", re.sub(r"\.bin$", ".xml", name))
    stem = match and (match[1] or match[3])
    file = re.sub(r"-b\d+-t\d+", "-b{batch}-t{threads}", f"model.{stem}")
    return any(file in (variant.file, variant.tuned_file) for variant in own_variants())


def _input_files(model: NamedModel, options: Options, folder: Path) -> list[Path]:
    inputs = [Path(given) for name in PATHS if is_path(given := getattr(options, name))]
    if model.module:
        inputs.append(Path(model.module.location))
    if model.onnx:
        inputs.append(model.onnx)
        if model.onnx.parent == folder:
            from harness.graph.reading import read_outline, side_files  # slow to import

            inputs += side_files(read_outline(model.onnx), model.onnx)
    return inputs


@contextmanager
def owning_exports(workspace: Workspace, model: NamedModel, options: Options) -> Iterator[None]:
    """Meanwhile the export folder is this run's alone."""
    with workspace.exports.locked() as folder:
        manifest = workspace.manifest()
        if manifest is None and (folder.path / Manifest.file_name).exists():
            folder.refuse_to_replace([Manifest.file_name])
        _refuse_to_replace(folder, manifest, _input_files(model, options, folder.path))
        yield


def _refuse_to_replace(folder: OutputFolder, manifest: Manifest | None, inputs: Iterable[Path]) -> None:
    listed = {name for v in (manifest.variants if manifest else ()) for name in (v.file, *v.side_files)}
    listed.add(manifest.preprocessing_file if manifest else None)
    for path in inputs:
        place = path.expanduser().resolve()
        if place.parent == folder.path and (place.name in listed or _is_reserved(place.name)):
            raise InputError(f"{path} is an input, and this run would replace it. Choose another --name")
    present = [file.name for file in folder.path.glob("*")]
    folder.refuse_to_replace(name for name in present if _is_reserved(name) and name not in listed)
