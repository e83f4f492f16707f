"""The tokenizer or image processor of a Hugging Face model."""

import functools
from contextlib import suppress
from typing import Any

from harness.core import InputError, describe
from harness.core.hub import transformers
from harness.core.imports import without_collecting, without_warnings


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
