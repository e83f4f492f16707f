"""The search's clock, and its record of what it has measured.

Every choice follows from recorded measurements, so a search that starts again replays them and goes on.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from harness.core import HarnessError
from harness.core.storage import value_hash


class OutOfTime(HarnessError):
    """Ends a stage of the search."""


class Journal:
    def __init__(self, root: Path, key: str, seconds: float, clock: Callable[[], float] = monotonic) -> None:
        self.root, self.folder, self._clock = root, root / key[:16], clock
        for stale in set(root.glob("*")) - {self.folder}:
            shutil.rmtree(stale)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._path = self.folder / "journal.jsonl"
        self._entries: dict[str, Any] = {}
        self._path.touch()
        for line in self._path.read_text().splitlines():
            with suppress(ValueError):  # a line that a kill cut short
                self._entries.update([json.loads(line)])
        self.resumed, self.ran_out = bool(self._entries), False
        self._deadline = self._clock() + seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._clock()

    def reserve(self, seconds: float) -> None:
        self._deadline -= seconds

    def pause(self) -> None:
        if self.seconds_left <= 0:
            raise OutOfTime

    @contextmanager
    def stage(self, share: float) -> Iterator[None]:
        """Gives a stage that share of the time left. When it runs out, the search goes on after it."""
        deadline = self._deadline
        self._deadline = self._clock() + share * self.seconds_left
        try:
            yield
        except OutOfTime:
            self.ran_out = True
        finally:
            self._deadline = deadline

    def recall(self, question: object, work: Callable[[], Any], always: bool = False) -> Any:
        """The recorded answer, or else that of `work`. With `always`, even when time is up."""
        key = value_hash(repr(question))[:24]
        if key not in self._entries:
            if not always:
                self.pause()
            self._entries[key] = json.loads(json.dumps(work()))
            with self._path.open("a") as file:
                file.write("\n" + json.dumps([key, self._entries[key]]))
        return self._entries[key]

    def close(self) -> None:
        """A finished search leaves nothing, so the next one measures afresh."""
        if not self.ran_out:
            shutil.rmtree(self.root)
