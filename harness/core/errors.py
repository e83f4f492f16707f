"""The errors that callers can catch."""

import re

TORCHSCRIPT_TRACEBACK = re.compile(r"The following operation failed in the TorchScript .*RuntimeError: ")


class HarnessError(Exception):
    """The base of every error that the harness raises on purpose."""


class InputError(HarnessError, ValueError):
    """Bad options, data or model. The command line exits with status 2."""


class VariantError(HarnessError):
    """Work in a worker process raised, crashed or hung."""


class UnexpectedError(VariantError):
    """Code in a worker raised an error that nothing there had foreseen."""


class Unavailable(VariantError):
    """A variant needs something that this machine or model does not have."""


def describe(error: BaseException, limit: int = 400) -> str:
    """One line from the innermost cause, where libraries put the reason."""
    while error.__cause__ is not None and not isinstance(error, HarnessError):
        error = error.__cause__
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split())
    if isinstance(error, HarnessError):
        return text
    text = f"{type(error).__name__}: {TORCHSCRIPT_TRACEBACK.sub('', text)}"
    return text if len(text) <= limit else text[:limit] + "…"
