"""Finding the files in a folder, and telling them apart without decoding them each time."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import Array, InputError, limits, progress
from harness.inputs.data.samples import IDENTITY, digest

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm"}
AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"}
SYSTEM_NAMES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__")
DECODED_AT_ONCE = 256
THREADS = min(8, os.cpu_count() or 1)
CACHE_ENTRY = np.dtype([("key", IDENTITY), ("identity", IDENTITY)])

File = str | bytes  # its path, or else its content


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 - a Path for each of a million files is slow


def subfolders(folder: Path) -> list[Path]:
    found = (Path(entry.path) for entry in os.scandir(folder) if entry.is_dir())
    return sorted(each for each in found if not each.name.startswith(SYSTEM_NAMES))


def _raise(error: OSError) -> None:
    raise error


def _walk(folder: Path, suffixes: Collection[str]) -> Iterator[str]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        folders[:] = sorted(name for name in folders if not name.startswith(SYSTEM_NAMES))
        if (real := os.path.realpath(parent)) in seen:  # a link back up the tree
            folders.clear()
            continue
        seen.add(real)
        start = "" if parent == "." else str(Path(parent)) + os.sep
        yield from (
            start + n for n in sorted(files) if suffix_of(n) in suffixes and not n.startswith(SYSTEM_NAMES)
        )


def find_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    found = []
    for file in _walk(folder, suffixes):
        found.append(file)
        limits.refuse_past(limits.SAMPLES, len(found), str(folder), "files")
    return found


def named_file(cell: Any, folder: Path) -> File:
    """From a table's cell: a path from the table's folder, or what Hugging Face's datasets keep there."""
    cell = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(cell, bytes):
        return cell
    if not isinstance(cell, str) or not cell:
        raise InputError("no file is named")
    for name in (cell, cell.replace("\\", "/")):
        for path in (
            folder / name,
            Path(name),
            *(folder / inner / name for inner in ("images", "clips", "wavs")),
        ):
            if os.path.isfile(path):  # noqa: PTH113 - Path raises on long text
                return str(path)
    raise InputError(f"{str(folder / cell)[:200]} does not exist")


def as_source(file: File, place: str) -> str | BytesIO:
    if isinstance(file, str):
        return file
    content = BytesIO(file)
    content.name = place
    return content


def in_threads(work: Callable[[int], Any], rows: Any) -> list[Any]:
    """A run of rows to each thread: one task a row would cost more than a small image does."""
    with ThreadPoolExecutor(THREADS) as threads:
        runs = threads.map(lambda run: list(map(work, run)), np.array_split(rows, min(THREADS, len(rows))))
        return [result for run in runs for result in run]


def identify_rows(identify: Callable[[int], bytes], rows: Array) -> Array:
    found = np.zeros(len(rows), IDENTITY)
    for start in range(0, len(rows), DECODED_AT_ONCE):
        progress.tick(f"Reading samples: {start} of {len(rows)}")
        found[start : start + DECODED_AT_ONCE] = in_threads(identify, rows[start : start + DECODED_AT_ONCE])
    return found


def _key(file: File, reading: str) -> bytes:
    if isinstance(file, bytes):
        return digest(file, reading.encode())
    status = os.stat(file)  # noqa: PTH116
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return digest(repr(stamp).encode(), os.fsencode(os.path.basename(file)), reading.encode())  # noqa: PTH119


def _stored(cache: Path | None) -> Array:
    with suppress(OSError, ValueError, EOFError):  # it only saves time
        if cache and (entries := np.load(cache, allow_pickle=False)).dtype == CACHE_ENTRY:
            return entries
    return np.zeros(0, CACHE_ENTRY)


def _store(cache: Path, entries: Array) -> None:
    with suppress(OSError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=cache.name, dir=cache.parent) as folder:
            np.save(draft := Path(folder, "draft.npy"), entries[np.argsort(entries["key"])])
            draft.replace(cache)


def file_identities(
    files: Sequence[File], identify: Callable[[int], bytes], cache: Path | None, reading: str = ""
) -> Array:
    """A file that is unchanged since an earlier run, and is read in the same way, is not decoded again."""
    entries, stored = np.zeros(len(files), CACHE_ENTRY), _stored(cache)
    try:
        entries["key"] = np.fromiter((_key(file, reading) for file in files), IDENTITY)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}") from None
    is_new = ~np.isin(entries["key"], stored["key"])
    entries["identity"][~is_new] = stored["identity"][np.searchsorted(stored["key"], entries["key"][~is_new])]
    entries["identity"][is_new] = identify_rows(identify, np.flatnonzero(is_new))
    if cache and is_new.any():
        _store(
            cache, np.concatenate([stored if len(stored) < limits.SAMPLES else stored[:0], entries[is_new]])
        )
    return entries["identity"].copy()
