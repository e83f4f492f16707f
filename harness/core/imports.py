"""Imports large libraries quickly and quietly."""

import gc
import logging
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def without_collecting() -> Iterator[None]:
    """An import makes a million objects and no garbage. Looking for some takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def without_warnings() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled)


def import_for_good(module: str) -> None:
    """For our own processes, which keep all that they import: later collections pass over it too."""
    if module not in sys.modules:
        gc.collect()  # or garbage would be kept for good too
        with without_collecting():
            pkgutil.resolve_name(module)
            gc.freeze()


def resolve_for_good(name: str) -> Any:
    import_for_good(name.partition(":")[0])
    return pkgutil.resolve_name(name)
