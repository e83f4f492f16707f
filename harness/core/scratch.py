"""A temporary folder for one run. One that a killed run left behind is removed by the next."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from harness.core.storage import writing_to

PREFIX, LOCK, MARK = "harness-", "lock", "harness-scratch"


def _remove_abandoned() -> None:
    for mark in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{MARK}"):
        with suppress(OSError), FileLock(mark.with_name(LOCK), timeout=0):  # in use, or another user's
            shutil.rmtree(mark.parent)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    _remove_abandoned()
    with tempfile.TemporaryDirectory(prefix=PREFIX) as name, FileLock(Path(name, LOCK)):
        Path(name, MARK).touch()  # only now that it is locked may other runs see it
        try:
            with writing_to(Path(name).resolve().parent):
                yield Path(name).resolve()
        finally:
            Path(name, MARK).unlink()


@contextmanager
def brief_folder() -> Iterator[Path]:
    """For the files of one step."""
    with tempfile.TemporaryDirectory(prefix=PREFIX) as name, writing_to(Path(name)) as folder:
        yield folder
