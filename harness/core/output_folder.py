"""exports/NAME or reports/NAME: a folder that takes all of a run's changes, or none.

The folder itself is never replaced, so its mode and group stay, and it may be a mount point. New files
gather in a hidden folder inside it. Writing the plan there commits them: if the run is then killed, the
next one carries the plan out.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from harness.core import progress
from harness.core.errors import InputError
from harness.core.storage import writing_to

STAGING, PLAN = ".harness-staging", ".plan.json"


def _publishing_order(file: Path) -> tuple[bool, bool]:
    return file.suffix == ".json", file.name == "manifest.json"


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._staging = self.path / STAGING

    def working_path(self, purpose: str) -> Path:
        """For a lock or a journal: beside the folder, unless only the folder itself is the user's."""
        stands_alone = os.path.ismount(self.path) or not os.access(self.path.parent, os.W_OK)
        home = self.path if self.path.exists() and stands_alone else self.path.parent
        return home / f".{self.path.name}.{purpose}"

    def check_writable(self) -> None:
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, so it cannot hold the output")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest} is read-only; choose another place with --exports and --reports")

    def refuse_to_replace(self, names: Iterable[str]) -> None:
        """For names that the run would write, and that are taken by files which the harness did not."""
        if taken := sorted(names):
            raise InputError(
                f"{self.path} holds {', '.join(taken)}, which the harness did not write and will not "
                "replace. Move that away, or choose another --name"
            )

    @contextmanager
    def locked(self) -> Iterator[OutputFolder]:
        self.check_writable()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.working_path("lock"), is_singleton=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            progress.step(f"Waiting for another run to finish with {self.path}")
            lock.acquire()
        try:
            if lock.lock_counter == 1:
                self._settle()
            with writing_to(self.path.parent):
                yield self
        finally:
            lock.release()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder for new files, which are thrown away unless `publish` is called."""
        is_new = not self.path.exists()
        self._staging.mkdir(parents=True)
        try:
            with writing_to(self.path):
                yield self._staging
        finally:
            self._settle()
            if is_new:
                with suppress(OSError):  # unless something was published
                    self.path.rmdir()

    def publish(self, remove: Iterable[str] = (), move: Mapping[str, str] | None = None) -> None:
        """Move files to other places in the folder, remove others, and put the staged ones in."""
        staged = [file.name for file in self._staging.iterdir()]
        draft = self._staging / f"{PLAN}.draft"
        draft.write_text(json.dumps({"move": move or {}, "remove": sorted(set(remove) - set(staged))}))
        for name in (*staged, draft.name):
            with (self._staging / name).open("r+b") as file:
                os.fsync(file.fileno())
        draft.rename(self._staging / PLAN)
        self._settle()

    def _inside(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{self.path} names a file outside itself: {name}")
        return self.path / name

    def _settle(self) -> None:
        """Each step can be done twice, so this can be stopped anywhere."""
        if (self._staging / PLAN).exists():
            plan = json.loads((self._staging / PLAN).read_text())
            for name, new_name in plan["move"].items():
                source, destination = self._inside(name), self._inside(new_name)
                if os.path.lexists(source) and not os.path.lexists(destination):
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    source.rename(destination)
            for name in plan["remove"]:
                self._inside(name).unlink(missing_ok=True)
            # The record that lists the other files comes last.
            for file in sorted(self._staging.iterdir(), key=_publishing_order):
                if file.name != PLAN:
                    file.replace(self.path / file.name)
            (self._staging / PLAN).unlink()
        shutil.rmtree(self._staging, ignore_errors=True)
