"""The workers for the steps before timing."""

from pathlib import Path

from harness.core.workers import launch
from harness.core.workers.environment import KEEP_FREED_MEMORY
from harness.core.workers.process import Worker


class Workers:
    """Each starts when it is first needed, and again after a crash or `close`."""

    def __init__(self, timeout: float, scratch: Path) -> None:
        self._timeout, self._scratch = timeout, scratch
        self._started: dict[str, Worker] = {}

    def named(self, name: str, keep_freed_memory: bool = True) -> Worker:
        if name not in self._started or not self._started[name].alive:
            environment = {"TMPDIR": str(self._scratch)}  # so that a kill leaves nothing elsewhere
            if keep_freed_memory:
                environment |= KEEP_FREED_MEMORY
            self._started[name] = Worker(self._timeout, launch.start(environment))
        return self._started[name]

    @property
    def main(self) -> Worker:
        return self.named("main")

    def close(self) -> None:
        """Frees their memory and their threads."""
        for worker in self._started.values():
            worker.close()
