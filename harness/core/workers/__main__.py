"""The worker's side: run each requested function and send back its result."""

import ctypes
import errno
import logging
import os
import pickle
import signal
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, BinaryIO

from harness.core.errors import HarnessError, UnexpectedError, describe
from harness.core.imports import resolve_for_good
from harness.core.progress import log

PR_SET_PDEATHSIG = 1
DISK_FULL = (errno.ENOSPC, errno.EFBIG, getattr(errno, "EDQUOT", errno.ENOSPC))


def send(channel: BinaryIO, kind: str, value: Any) -> None:
    channel.write(pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL))
    channel.flush()


class Forward(logging.Handler):
    def __init__(self, channel: BinaryIO) -> None:
        super().__init__()
        self.channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        send(self.channel, "log", (record.levelno, record.getMessage()))


def become_copies(modules: list[str], descriptors: list[int]) -> None:
    """Returns in each copy, with the next three descriptors as its standard streams."""
    pids = os.dup(1)
    os.dup2(2, 1)
    for module in modules:
        resolve_for_good(module)
    if len(list(Path("/proc/self/task").iterdir())) > 1:  # a copy would hold the others' locks
        os._exit(0)
    for first in range(0, len(descriptors), 3):
        if pid := os.fork():
            os.write(pids, b"%d " % pid)
            continue
        os.setsid()
        for standard, descriptor in enumerate(descriptors[first : first + 3]):
            os.dup2(descriptor, standard)
        for descriptor in (pids, *descriptors):
            os.close(descriptor)
        return
    os._exit(0)


def answer(request: bytes, replies: BinaryIO) -> None:
    try:
        function, args, kwargs = pickle.loads(request)
        del request  # a second copy of a batch
        send(replies, "result", resolve_for_good(function)(*args, **kwargs))
    except HarnessError as error:
        send(replies, "error", error)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        # A full disk is no fault of the variant, and must stop the run before it replaces anything.
        disk_full = isinstance(error, OSError) and error.errno in DISK_FULL
        send(replies, "error", error if disk_full else UnexpectedError(describe(error)))


def main() -> None:
    if sys.argv[1:]:
        become_copies(sys.argv.pop(1).split(","), [int(each) for each in sys.argv[1:]])
        del sys.argv[1:]
    # Models may print or read, so the pipes move off the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    log.addHandler(Forward(replies))
    log.setLevel(logging.DEBUG)
    log.propagate = False
    # A suspended worker would never notice that its parent was killed. A copy is adopted by now.
    if requests.peek(1) and sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    while requests.peek(1):
        answer(pickle.load(requests), replies)


if __name__ == "__main__":
    main()
