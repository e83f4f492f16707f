"""Speech as text, from a model that gives a token or a blank for each frame (CTC)."""

import itertools
import re
from typing import Any

import numpy as np

from harness.core import Array, Arrays, InputError
from harness.records import Prediction
from harness.tasks.base import Batch, Clues, Task
from harness.tasks.counting import USELESS, CountingJudge

BLANK = re.compile(r"[<\[]?(pad|blank|blk|eps)[>\]]?|[-_]", re.IGNORECASE)
NOT_SPOKEN = re.compile(r"[^\w\s'<>]|(?<!\w)'|'(?!\w)")


def spelled(tokens: list[str], blank: int | None = None, space: str = "|") -> list[str]:
    """Each token as the text that it stands for."""
    if blank is None:
        blank = next((number for number, token in enumerate(tokens) if BLANK.fullmatch(token)), None)
    if blank is None:
        raise InputError("--classes: one token has to be the blank, named <blank>, <pad>, - or _")
    texts = [" " if token == space else token.replace("\N{LOWER ONE EIGHTH BLOCK}", " ") for token in tokens]
    return [*texts[:blank], "", *texts[blank + 1 :]]


def _read_transcript(cell: Any, classes: list[str] | None, sample: Any) -> str:
    if not isinstance(cell, str | int):
        raise InputError("the transcript is not a text")
    return str(cell)


def spoken_words(text: str) -> str:
    """Letter case and punctuation are not heard."""
    return " ".join(NOT_SPOKEN.sub(" ", text.casefold().replace("’", "'").replace("_", " ")).split())


class Transcribe(Task):
    name = "transcribe"
    label_headings = ("transcript", "transcription", "text", "sentence")
    read_label = staticmethod(_read_transcript)

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        if not (tokens := clues.vocabulary):
            raise InputError("transcribe needs the model's tokens: give --processor hf:NAME, or --classes")
        output = cls.only_output(clues, lambda array: array.ndim == 3, "logits for each frame", "logit")
        shape = clues.outputs[output].shape
        classes_first = shape[1] == len(tokens) != shape[2]
        if (count := shape[1 if classes_first else 2]) > len(tokens):
            raise InputError(f"{output} scores {count} tokens, but only {len(tokens)} are named")
        return {"outputs": [output], "classes": tokens, "layout": "classes first" if classes_first else None}

    def texts(self, outputs: Arrays, batch: Batch) -> list[str]:
        best, texts = outputs[self.spec.outputs[0]].argmax(1 if self.spec.layout else 2), []
        for row, tokens in enumerate(best):
            heard = tokens[: round(len(tokens) * batch.origins[row])] if batch.origins else tokens
            texts.append("".join(self.class_name(token) for token, _ in itertools.groupby(heard)).strip())
        return texts

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        return [Prediction(text=text) for text in self.texts(outputs, batch)]

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        return prediction.text or "nothing"

    def judge(self) -> WordJudge:
        return WordJudge(self)


class WordJudge(CountingJudge):
    names = ("word errors against the reference's text", "word error rate")
    perfect = 0.0

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        import jiwer  # only this task needs it

        def errors(truth: str, found: str) -> list[int]:
            words = jiwer.process_words(spoken_words(truth), spoken_words(found))
            return [
                words.substitutions + words.deletions + words.insertions,
                len(spoken_words(truth).split()),
            ]

        expected, found = self.task.texts(reference, batch), self.task.texts(output, batch)
        truths = expected if batch.labels is None else batch.labels
        before, after = (list(map(errors, truths, texts, strict=True)) for texts in (expected, found))
        return np.array(before), np.array(after)

    def figure(self, counts: Array) -> float:
        return float(counts[0] / max(counts[1], 1))

    def share_lost(self, reference: float, value: float) -> float:
        """Of the words that the reference gets right, as MLPerf counts it."""
        return (value - reference) / max(1 - reference, USELESS)

    def is_useless(self, figure: float) -> bool:
        return figure > 1 - USELESS
