"""The version of every stored format: records and checkpoints."""

from pathlib import Path
from typing import Any

from harness.core.errors import InputError

FORMAT = 1


class NewerFormat(InputError):
    """A later version of the harness wrote the file."""


def refuse_newer_format(fields: Any, path: Path) -> None:
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise NewerFormat(f"{path} has format {version}, and this harness reads up to {FORMAT}; upgrade it")
