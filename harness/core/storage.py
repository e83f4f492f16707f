"""Checks on input files, hashes, and a full disk."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from harness.core import limits
from harness.core.errors import InputError

LFS_POINTER = b"version https://git-lfs"
NEARLY_FULL_BYTES = 2**20


def check_input_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    limits.refuse_past(limit, path.stat().st_size, str(path))
    with path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if not start:
        raise InputError(f"{path} is empty")
    if start == LFS_POINTER:
        raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")


def absolute(path: Path) -> Path:
    """A link keeps its own name and folder, since its side files or shards lie beside it."""
    path = path.expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without hard links
        shutil.copy2(source, destination)


def refuse_full_disk(*places: Path) -> None:
    """To be called after a failure: native code reports a full disk in its own words, or not at all."""
    for place in places:
        if place.exists() and shutil.disk_usage(place).free < NEARLY_FULL_BYTES:
            raise InputError(f"no space left on the disk that holds {place}") from None


@contextmanager
def writing_to(place: Path) -> Iterator[Path]:
    """Names a full disk as the cause of a failure, before what filled it is cleared away."""
    try:
        yield place
    except InputError:
        raise
    except Exception:
        refuse_full_disk(place)
        raise


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig" if encoding in (None, "utf-8") else encoding) as file:
            yield file
    except UnicodeError:
        raise not_text(path, encoding) from None


def not_text(path: Path, encoding: str | None) -> InputError:
    advice = "save the file as UTF-8, or name its --encoding"
    return InputError(f"{path} is not {encoding or 'UTF-8'} text; {advice}")


def read_text(path: Path) -> str:
    """For the harness's own kinds of file, which are always UTF-8."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save the file as UTF-8")
    return text
