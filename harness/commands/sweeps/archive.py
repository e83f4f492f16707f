"""The files that a comparison needs, packed for a worker that shares no file system."""

import io
import os
import re
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from harness.commands.sweeps.plan import Entry
from harness.core import limits
from harness.core.options import PATHS
from harness.core.storage import file_hash, value_hash
from harness.runtimes.torch.loading.by_name import HUB_PREFIX
from harness.runtimes.torch.loading.shards import is_index, shard_files


def _walk(folder: Path, suffix: str = "") -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        inside = (name for name in folders if not name.startswith(".") and name != "__pycache__")
        folders[:] = sorted(name for name in inside if not Path(parent, name, "pyvenv.cfg").exists())
        visible = sorted(name for name in names if not name.startswith("."))
        yield from (Path(parent, name) for name in visible if name.endswith(suffix))


def _model_path(model: str) -> Path | None:
    place = model.removeprefix(HUB_PREFIX)
    path = Path(place.rpartition(":")[0] if ".py:" in place else place)
    return path if path.is_absolute() else None


def _model_files(path: Path) -> Iterator[Path]:
    if path.suffix == ".py":  # with the Python files beside it, or in its package, which it may import
        root = path.parent
        while (root.parent / "__init__.py").exists():
            root = root.parent
        yield from _walk(root, ".py")
    elif path.suffix.lower() == ".onnx":
        from harness.graph.reading import read_outline, side_files  # slow to import

        yield from (path, *side_files(read_outline(path), path))
    else:
        yield path


def input_files(entry: Entry) -> list[Path]:
    named = [Path(entry.options[key]) for key in PATHS if key in entry.options] + entry.extra_files
    if (weights := entry.options.get("weights")) and is_index(Path(weights)):
        named += shard_files(Path(weights))
    for model in (entry.model, entry.options.get("processor", "")):
        if path := _model_path(model):
            named += _model_files(path)
    files = (file for path in named for file in (_walk(path) if path.is_dir() else [path]))
    return sorted({Path(os.path.normpath(file)) for file in files})


def _package_files(model: str) -> list[Path] | None:
    """For `package.module:NAME`, found without importing it. None where it is not installed here."""
    if not (match := re.fullmatch(r"(\w+)[\w.]*:[\w.]+", model)) or model.startswith(HUB_PREFIX):
        return []
    spec = find_spec(match[1]) if match[1] != "__main__" else None
    if (spec := spec or PathFinder.find_spec(match[1], [str(Path.cwd())])) is None:
        return None
    folders = spec.submodule_search_locations
    if not folders:
        return [Path(str(spec.origin))]
    return [file for folder in folders for file in _walk(Path(folder), ".py")]


def fingerprint(entry: Entry) -> str:
    if (package := _package_files(entry.model)) is None:
        return uuid.uuid4().hex  # nothing here can show that it is unchanged
    hashes = [(str(file), file_hash(file)) for file in (*input_files(entry), *package) if file.is_file()]
    return value_hash(entry.model, entry.options, hashes)


def pack(files: dict[str, Path]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, file in files.items():
            archive.write(file, name)
    return buffer.getvalue()


def unpack(content: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(folder)


@dataclass(frozen=True)
class Archive:
    entry: Entry
    root: str  # the folder that the packed names start from, on the sender
    content: bytes

    @classmethod
    def of(cls, entry: Entry) -> Archive:
        files = input_files(entry)
        size = sum(file.stat().st_size for file in files)
        limits.refuse_past(limits.ARCHIVE_BYTES, size, f"the input of {entry.name}")
        root = Path(files[0].anchor if files else "/")
        return cls(entry, str(root), pack({file.relative_to(root).as_posix(): file for file in files}))

    def open(self, folder: Path) -> Entry:
        """The entry, with its paths pointing into `folder`."""
        unpack(self.content, folder)

        def moved(text: str) -> str:
            prefix = HUB_PREFIX if text.startswith(HUB_PREFIX) else ""
            place = text.removeprefix(prefix)
            inside = folder / os.path.normpath(place).removeprefix(self.root)
            return f"{prefix}{inside}" if place.startswith(self.root) else text

        paths = {
            key: moved(self.entry.options[key]) for key in self.entry.options.keys() & {*PATHS, "processor"}
        }
        return replace(self.entry, model=moved(self.entry.model), options=self.entry.options | paths)
