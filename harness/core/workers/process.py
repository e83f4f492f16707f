"""The parent's side: start a worker, call functions in it, and always end it."""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import cloudpickle
import psutil

from harness.core.errors import VariantError
from harness.core.progress import log
from harness.core.workers.launch import Child

CRASH_OUTPUT_BYTES = 300


class WorkerModule:
    """Stands for a module that only workers import. Import the real one under TYPE_CHECKING."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, function: str) -> Any:
        return SimpleNamespace(__module__=self._name, __name__=function)


@dataclass(frozen=True)
class Reply[R]:
    worker: Worker

    def wait(self, timeout: float | None = None) -> R:
        return self.worker.next_result(timeout)


class Worker:
    """A Python process that runs top-level functions. `timeout` is how long it may stay silent in one."""

    def __init__(self, timeout: float, child: Child) -> None:
        self.timeout, self._child = timeout, child
        self._process, self._output = child.process, child.output
        self._status: int | None = None
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._read_replies, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._wait(0) is None

    def submit[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Reply[R]:
        # Pickled twice, so that a request which cannot be unpickled leaves the pipe in step.
        request = cloudpickle.dumps((f"{function.__module__}:{function.__name__}", args, kwargs))
        with contextlib.suppress(OSError, ValueError):  # the reply reports a dead worker
            pickle.dump(request, self._child.requests)
            self._child.requests.flush()
        return Reply(self)

    def next_result(self, timeout: float | None) -> Any:
        limit = timeout or self.timeout
        while True:
            try:
                kind, value = self._replies.get(timeout=limit)
            except queue.Empty:
                self._kill()
                raise VariantError(f"hung: no answer in {limit:.0f} s") from None
            if kind == "result":
                return value
            if kind == "error":
                raise value
            if kind == "ended":
                self._replies.put((kind, value))
                raise VariantError(self._cause_of_death())
            log.log(*value)

    def call[**P, R](self, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return self.submit(function, *args, **kwargs).wait()

    def suspend(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
            self._process.suspend()
            if hasattr(os, "waitid"):
                # Until the stop is complete, a spinning thread can keep a core for a whole scheduler tick.
                os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        if self._status is None:  # or its number may be another process's by now
            with contextlib.suppress(psutil.NoSuchProcess):
                self._process.resume()

    def close(self) -> None:
        self._kill()
        self._output.close()
        with contextlib.suppress(OSError):
            self._child.requests.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wait(self, seconds: float | None) -> int | None:
        if self._status is None:
            with contextlib.suppress(psutil.TimeoutExpired):
                self._status = int(self._process.wait(seconds) or 0)
        return self._status

    def _kill(self) -> None:
        if self._status is None:
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)  # compilers that it started, too
            self._wait(None)

    def _read_replies(self) -> None:
        with self._child.replies as replies, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(("ended", None))

    def _cause_of_death(self) -> str:
        self._wait(2)
        self._kill()
        status = self._status or 0
        cause = f"crashed with exit status {status}"
        if status < 0:
            name = signal.Signals(-status).name
            cause = f"crashed with {name}" + (", most likely out of memory" if name == "SIGKILL" else "")
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - CRASH_OUTPUT_BYTES))
        last_words = " ".join(self._output.read().decode(errors="replace").split())
        return f"{cause}: {last_words}" if last_words else cause
