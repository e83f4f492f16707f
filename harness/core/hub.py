"""The Hugging Face library, which is optional."""

import importlib
from pathlib import Path
from typing import Any

from harness.core.errors import InputError, describe


def transformers() -> Any:
    try:
        library = importlib.import_module("transformers")
    except ImportError:
        raise InputError('Hugging Face models need transformers: pip install ".[hf]"') from None
    library.logging.set_verbosity_error()
    library.logging.disable_progress_bar()
    return library


def require_file(place: str, name: str) -> None:
    """Raise unless the folder or hub model has this file."""
    try:
        transformers().utils.cached_file(place, name)
    except (OSError, ValueError) as error:
        raise InputError(f"hf:{place} gives no {name}: {describe(error, 200)}") from None
    if Path(place).is_dir() and not (Path(place) / name).exists():
        raise InputError(f"{place} has no {name}")
