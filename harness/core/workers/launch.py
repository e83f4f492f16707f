"""Starts worker processes: each afresh, or several as copies of one that has done the slow imports."""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from harness.core.workers.environment import known_environment

PR_SET_CHILD_SUBREAPER, PR_GET_CHILD_SUBREAPER = 36, 37


@dataclass(frozen=True)
class Child:
    process: psutil.Process
    requests: IO[bytes]
    replies: IO[bytes]
    output: IO[bytes]  # what it prints


def _python(arguments: Sequence[str], environment: Mapping[str, str], **streams: Any) -> psutil.Popen:
    python, environment = sys.executable, {**known_environment(), **environment}
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    if sys.platform == "win32":  # a venv's python.exe only starts the real one, which has to be suspended
        python, environment["__PYVENV_LAUNCHER__"] = sys._base_executable, python
    return psutil.Popen(
        [python, "-P", "-m", "harness.core.workers", *arguments],
        env=environment,
        start_new_session=True,  # Ctrl-C goes to the parent alone, which then ends its workers
        stdout=subprocess.PIPE,
        **streams,
    )


def start(environment: Mapping[str, str]) -> Child:
    output = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the worker
    stderr = None if os.environ.get("HARNESS_DEBUG") else output
    process = _python([], environment, stdin=subprocess.PIPE, stderr=stderr)
    return Child(process, process.stdin, process.stdout, output)


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Only its parent learns when a process has stopped, or why it ended."""
    prctl, before = ctypes.CDLL(None).prctl, ctypes.c_int()
    prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(before))
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, before)


def _forked_from(original: psutil.Popen, timeout: float) -> list[psutil.Process]:
    with original:
        try:
            return [psutil.Process(int(pid)) for pid in original.communicate(timeout=timeout)[0].split()]
        except subprocess.TimeoutExpired:
            return []
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                original.kill()


def start_copies(
    count: int, modules: Sequence[str], environment: Mapping[str, str], timeout: float
) -> list[Child]:
    """Where copies cannot be made, each starts afresh, and so reports an import that fails or hangs."""
    if count < 2 or not modules or sys.platform != "linux" or os.environ.get("HARNESS_DEBUG"):
        return [start(environment) for _ in range(count)]
    with contextlib.ExitStack() as own_ends, contextlib.ExitStack() as their_ends, _adopting_orphans():
        streams: list[list[IO[bytes]]] = []
        descriptors: list[int] = []
        for _ in range(count):
            (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
            own = os.fdopen(requests, "wb"), os.fdopen(replies, "rb"), tempfile.TemporaryFile()  # noqa: SIM115
            streams.append([own_ends.enter_context(stream) for stream in own])
            descriptors += [their_input, their_output, own[2].fileno()]
            their_ends.callback(os.close, their_input)
            their_ends.callback(os.close, their_output)
        arguments = [",".join(modules), *map(str, descriptors)]
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        copies = _forked_from(_python(arguments, environment, pass_fds=descriptors, **quiet), timeout)
        if len(copies) == count and all(copy.ppid() == os.getpid() for copy in copies):
            own_ends.pop_all()
            return [Child(copy, *own) for copy, own in zip(copies, streams, strict=True)]
    return [start(environment) for _ in range(count)]
