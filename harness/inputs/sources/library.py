"""transformers' own processors, for the few whose steps cannot be written down as data."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from harness.core import InputError, describe
from harness.core.hub import transformers
from harness.core.imports import without_collecting, without_warnings
from harness.tasks.preprocessing.text import Text, TextSteps


@functools.cache
def load_processor(kind: str, place: str, folder: str = "", **settings: str) -> Any:
    library = transformers()
    try:
        with without_collecting(), without_warnings():  # it imports torchao, which warns of GPU kernels
            return getattr(library, kind).from_pretrained(
                place, subfolder=folder, trust_remote_code=False, **settings
            )
    except Exception as error:
        raise InputError(f"the {kind} of hf:{place} cannot be loaded: {describe(error, 200)}") from error


def image_processor(place: str) -> Any:
    """On Pillow, so that a result does not depend on whether torchvision is installed."""
    return load_processor("AutoImageProcessor", place, backend="pil")


@dataclass(frozen=True)
class LibraryTextSteps(TextSteps):
    """`tokenizer` is the place of one written in Python, which does not say where each token came from."""

    def encode(self, samples: Sequence[Text]) -> list[Any]:
        tokenizer, encodings = load_processor("AutoTokenizer", self.tokenizer), []
        for first, *second in ([sample] if isinstance(sample, str) else sample for sample in samples):
            settings = {"truncation": self.cut, "max_length": self.longest, "return_token_type_ids": True}
            tokens = tokenizer(self.prompt + first, *second, **settings)
            encodings.append(
                SimpleNamespace(ids=tokens["input_ids"], type_ids=tokens["token_type_ids"], overflowing=[])
            )
        return encodings
