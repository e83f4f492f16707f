"""The parent's side: start a worker, call functions in it, and always end it."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Self

import cloudpickle
import psutil

from harness.errors import VariantError
from harness.progress import log
from harness.worker.environment import known_environment

CRASH_OUTPUT_BYTES = 300


class Worker:
    """A fresh Python process. Functions are named as "module:function", so that only it imports them.

    `timeout` is how long it may stay silent during a call.
    """

    def __init__(self, timeout: float | None, environment: dict[str, str] | None = None) -> None:
        self.timeout = timeout
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the worker
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        python, environment = sys.executable, known_environment() | (environment or {})
        if sys.platform == "win32":  # a venv's python.exe only starts the real one, which has to be suspended
            python, environment["__PYVENV_LAUNCHER__"] = sys._base_executable, python
        self._process = psutil.Popen(
            [python, "-P", "-m", "harness.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("HARNESS_DEBUG") else self._output,
            env=environment | {"PYTHONPATH": search_path},
            start_new_session=True,  # Ctrl-C goes to the parent alone, which then ends its workers
        )
        self._replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._read_replies, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def submit(self, function: str, *arguments: Any) -> None:
        # Pickled twice, so that a request which cannot be unpickled leaves the pipe in step.
        request = pickle.dumps(cloudpickle.dumps((function, arguments)))
        with contextlib.suppress(OSError, ValueError):  # `result` reports a dead worker
            self._process.stdin.write(request)
            self._process.stdin.flush()

    def result(self, timeout: float | None = None) -> Any:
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

    def call(self, function: str, *arguments: Any) -> Any:
        self.submit(function, *arguments)
        return self.result()

    def suspend(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess, ChildProcessError):
            self._process.suspend()
            if hasattr(os, "waitid"):
                # Until the stop is complete, a spinning thread can keep a core for a whole scheduler tick.
                os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.resume()

    def close(self) -> None:
        self._kill()
        self._output.close()
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _kill(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError, PermissionError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)  # compilers that it started, too
            self._process.wait()

    def _read_replies(self) -> None:
        with self._process.stdout as replies, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(replies))
        self._replies.put(("ended", None))

    def _cause_of_death(self) -> str:
        with contextlib.suppress(psutil.TimeoutExpired):
            self._process.wait(timeout=2)
        self._kill()
        status = int(self._process.returncode)
        cause = f"crashed with exit status {status}"
        if status < 0:
            name = signal.Signals(-status).name
            cause = f"crashed with {name}" + (", most likely out of memory" if name == "SIGKILL" else "")
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - CRASH_OUTPUT_BYTES))
        last_words = " ".join(self._output.read().decode(errors="replace").split())
        return f"{cause}: {last_words}" if last_words else cause
