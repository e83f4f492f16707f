"""The tokenizer or image processor of a Hugging Face model."""

import functools
import importlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.errors import InputError, describe
from harness.imports import without_collecting, without_warnings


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


@functools.cache
def _load(kind: str, place: str) -> Any:
    library = transformers()
    try:
        with without_collecting(), without_warnings():  # it imports torchao, which warns of GPU kernels
            return getattr(library, kind).from_pretrained(place, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"the {kind} of hf:{place} cannot be loaded: {describe(error, 200)}") from error


def import_ahead() -> None:
    """For a parent that would otherwise wait, while a worker loads the model."""
    with suppress(InputError, ImportError), without_collecting(), without_warnings():
        _ = transformers().AutoImageProcessor, transformers().AutoTokenizer


def tokenizer(place: str) -> Any:
    loaded = _load("AutoTokenizer", place)
    loaded.pad_token = loaded.pad_token or loaded.eos_token  # language models come without one
    return loaded


def image_processor(place: str) -> Any:
    return _load("AutoImageProcessor", place)
