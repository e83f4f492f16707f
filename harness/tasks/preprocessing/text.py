"""Text, or a pair of texts, as tokens."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from tokenizers import Encoding, Tokenizer

from harness.core import Arrays, InputError, describe

Text = str | tuple[str, str]
Part = Literal["ids", "mask", "padding", "types", "lengths"]


@dataclass(frozen=True)
class Tokens:
    """What one row of a batch was made from."""

    sample: Text
    encoding: Encoding
    start: int  # of its tokens in the row, after any padding
    prompt_length: int  # in characters

    @property
    def text(self) -> str:
        """The only one, or the second of a pair."""
        return self.sample if isinstance(self.sample, str) else self.sample[1]

    def of_text(self) -> list[tuple[int, int, int]]:
        """For each token of that text: its place in the row, and its first and last character."""
        part, shift = (0, self.prompt_length) if isinstance(self.sample, str) else (1, 0)
        tokens = zip(self.encoding.sequence_ids, self.encoding.offsets, strict=True)
        return [
            (place, max(first - shift, 0), end - shift)
            for place, (own_part, (first, end)) in enumerate(tokens, self.start)
            if own_part == part and end > shift
        ]


@functools.lru_cache(maxsize=2)
def _tokenizer(definition: str, longest: int, cut: str, cut_side: str, overlap: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest, stride=overlap, strategy=cut, direction=cut_side)
    return tokenizer


@dataclass(frozen=True)
class TextSteps:
    inputs: dict[str, tuple[Part, str]]  # what each of the model's inputs holds, and its type
    longest: int
    pad_id: int
    tokenizer: str  # the text of a tokenizer.json
    pad_type: int = 0
    pad_side: str = "right"
    fixed_length: bool = False
    cut: str = "longest_first"
    cut_side: str = "right"
    overlap: int = 0  # in tokens, between a row and the window that would follow it
    prompt: str = ""

    def encode(self, samples: Sequence[Text]) -> list[Encoding]:
        prompted = [self.prompt + s if isinstance(s, str) else (self.prompt + s[0], s[1]) for s in samples]
        tokenizer = _tokenizer(self.tokenizer, self.longest, self.cut, self.cut_side, self.overlap)
        try:
            return tokenizer.encode_batch(prompted)
        except Exception as error:  # it has no class of its own
            raise InputError(
                f"a text does not fit in {self.longest} tokens: {describe(error, 120)}"
            ) from None

    def __call__(self, samples: Sequence[Text]) -> tuple[Arrays, list[Tokens]]:
        return self.padded(samples, self.encode(samples))

    def padded(self, samples: Sequence[Text], encodings: Sequence[Any]) -> tuple[Arrays, list[Tokens]]:
        lengths = np.array([len(each.ids) for each in encodings])
        shape = len(samples), self.longest if self.fixed_length else max(lengths.max(), 1)
        starts = shape[1] - lengths if self.pad_side == "left" else np.zeros_like(lengths)
        ids, types, mask = np.full(shape, self.pad_id), np.full(shape, self.pad_type), np.zeros(shape, bool)
        origins = []
        for row, (sample, encoding) in enumerate(zip(samples, encodings, strict=True)):
            real = row, slice(starts[row], starts[row] + lengths[row])
            ids[real], types[real], mask[real] = encoding.ids, encoding.type_ids, True
            origins.append(Tokens(sample, encoding, int(starts[row]), len(self.prompt)))
        parts = {"ids": ids, "types": types, "mask": mask, "padding": ~mask, "lengths": lengths}
        return {name: parts[part].astype(dtype) for name, (part, dtype) in self.inputs.items()}, origins

    def described(self) -> dict[str, Any]:
        return {"truncated_at": self.longest} | ({"prompt": repr(self.prompt)} if self.prompt else {})
