"""Checks on input files, and output folders that change all at once or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from harness import limits, progress
from harness.errors import InputError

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


class OutputFolder:
    """exports/NAME or reports/NAME. New files gather in a folder beside it, which then takes its place."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._staging = self.path.with_name(f".{self.path.name}.new")
        self._previous = self.path.with_name(f".{self.path.name}.old")

    def check_writable(self) -> None:
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, so it cannot hold the output")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest} is read-only; choose another place with --exports and --reports")

    @contextmanager
    def locked(self) -> Iterator["OutputFolder"]:
        self.check_writable()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), is_singleton=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.step(f"Waiting for another run to finish with {self.path}")
            lock.acquire()
        try:
            if lock.lock_counter == 1:
                self._tidy()
            with writing_to(self.path.parent):
                yield self
        finally:
            lock.release()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder for new files, which are thrown away unless `publish` is called."""
        self._staging.mkdir()
        try:
            with writing_to(self.path.parent):
                yield self._staging
        finally:
            self._tidy()

    def publish(self, remove: Iterable[str] = ()) -> None:
        """Swap the staged files in. Other files stay, but for those named in `remove`."""
        for staged in self._staging.iterdir():
            if staged.is_file():
                with staged.open("r+b") as file:
                    os.fsync(file.fileno())
        if self.path.exists():
            self._carry_over(set(remove))
            working_folder = Path.cwd()
            self.path.rename(self._previous)
            self._staging.rename(self.path)
            os.chdir(working_folder)  # it may lie inside the folder that was replaced
        else:
            self._staging.rename(self.path)

    def _carry_over(self, remove: set[str]) -> None:
        for entry in self.path.iterdir():
            destination = self._staging / entry.name
            if entry.name in remove or destination.exists():
                continue
            if entry.is_symlink():
                destination.symlink_to(entry.readlink())
            elif entry.is_dir():
                shutil.copytree(entry, destination, symlinks=True, copy_function=link_or_copy)
            else:
                link_or_copy(entry, destination)

    def _tidy(self) -> None:
        if self._previous.exists() and not self.path.exists():  # stopped between the two renames
            self._previous.rename(self.path)
        shutil.rmtree(self._previous, ignore_errors=True)
        shutil.rmtree(self._staging, ignore_errors=True)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, row {line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save the file as UTF-8")
    return text
