"""Progress goes to the `harness` logger. The command line shows it, and workers forward it."""

import logging

log = logging.getLogger("harness")


def step(message: str) -> None:
    log.info(message)


def tick(message: str) -> None:
    """A passing state, which the next message replaces."""
    log.debug(message)
