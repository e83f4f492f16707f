"""Runs one command with progress on standard error, and turns its outcome into an exit status."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from time import monotonic
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from harness.commands.keywords import parse_options
from harness.core import HarnessError, InputError
from harness.core.imports import resolve_for_good
from harness.core.progress import log
from harness.reporting.markup import printable

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
TICK_SECONDS_ON_TERMINAL, TICK_SECONDS_IN_LOG = 0.1, 10.0


class _Progress(logging.Handler):
    """Draws only when told something: an animation would take CPU time from what is being timed."""

    def __init__(self, live: Live) -> None:
        super().__init__()
        self.live, self.last = live, monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        console, message = self.live.console, Text(printable(record.getMessage()))
        pause = TICK_SECONDS_ON_TERMINAL if console.is_terminal else TICK_SECONDS_IN_LOG
        if record.levelno < logging.INFO and monotonic() - self.last < pause:
            return
        self.last = monotonic()
        if record.levelno < logging.INFO and console.is_terminal:
            self.live.update(message, refresh=True)
        else:
            self.live.update("")
            console.print(message, soft_wrap=True)


@contextmanager
def _showing_progress() -> Iterator[None]:
    live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
    handler = _Progress(live)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        with live, redirect_stdout(sys.stderr):
            yield
    finally:
        log.removeHandler(handler)


def _complain(message: object) -> None:
    print(printable(message), file=sys.stderr)


def run_command(name: str, arguments: list[str], options: dict[str, Any], as_json: bool) -> int:
    try:
        parse_options(name, options)  # before anything slow is imported
        with _showing_progress():
            result = resolve_for_good(f"harness.commands.{name}:{name}")(*arguments, **options)
    except (HarnessError, OSError) as error:
        _complain(f"error: {error}")
        return BAD_INPUT if isinstance(error, InputError | OSError) else FAILED
    except KeyboardInterrupt:
        _complain("stopped")
        return INTERRUPTED
    if as_json:
        print(result.model_dump_json(indent=1, ensure_ascii=True))
    else:
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
        from harness.reporting import terminal  # --help and usage errors should not wait for it

        terminal.show(result)
    failures = getattr(result, "failures", []) if name != "report" else []
    for failure in failures:
        _complain(f"failed: {failure}")
    return FAILED if failures else DONE
