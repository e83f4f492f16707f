"""The Hugging Face library, which is optional."""

import importlib
import json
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


def optional_file(place: str, name: str) -> Path | None:
    """A hub that cannot be reached is an error, so that a model is never built without one of its parts."""
    offline = importlib.import_module("huggingface_hub").is_offline_mode()
    quiet = {
        "_raise_exceptions_for_missing_entries": False,
        "_raise_exceptions_for_connection_errors": not offline,
    }
    try:
        path = transformers().utils.cached_file(place, name, **quiet)
    except (OSError, ValueError) as error:
        raise InputError(f"hf:{place} gives no {name}: {describe(error, 200)}") from None
    return Path(path) if path and Path(path).is_file() else None


def optional_json(place: str, name: str) -> Any:
    path = optional_file(place, name)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise InputError(f"{name} of hf:{place} is not valid JSON: {error}") from None
