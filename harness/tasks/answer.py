"""The span of a passage that answers a question."""

import re
import string
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from harness.core import Array, Arrays, InputError
from harness.records import Prediction
from harness.tasks.base import Batch, Clues, Task
from harness.tasks.counting import CountingJudge
from harness.tasks.logits import CLEAR_LEAD
from harness.tasks.padding import real_tokens
from harness.tasks.preprocessing.text import Text, TextSteps, Tokens

LONGEST_ANSWER, MOST_OVERLAP = 30, 128  # tokens
PUNCTUATION = str.maketrans("", "", string.punctuation)


class Span(NamedTuple):
    first: int  # its tokens' places in the row
    last: int
    score: float
    lead: float  # in logits, over the next best


def _read_answers(cell: Any, classes: list[str] | None, text: Text) -> list[str]:
    """A text, a list of those that are right, or either of SQuAD's forms."""
    given = cell.get("text") if isinstance(cell, dict) else cell
    listed = given if isinstance(given, list) else [given]
    answers = [each.get("text") if isinstance(each, dict) else each for each in listed]
    if not all(isinstance(each, str | int | float) for each in answers):
        raise InputError("the answer is neither a text, a list of texts nor an object with `text`")
    return [str(each) for each in answers] or [""]


def _words(text: str) -> list[str]:
    """As SQuAD compares them."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(PUNCTUATION)).split()


def overlap_f1(truth: Any, found: Any) -> float:
    shared = (Counter(truth) & Counter(found)).total()
    return 2 * shared / (len(truth) + len(found)) if truth or found else 1.0


def _characters(span: Span, origin: Tokens) -> tuple[int, int]:
    """Widened to whole words."""
    encoding: Any = origin.encoding
    words = [encoding.token_to_word(place - origin.start) for place in (span.first, span.last)]
    return encoding.word_to_chars(words[0], 1)[0], encoding.word_to_chars(words[1], 1)[1]


class Answer(Task):
    name = "answer"
    takes_pairs = reads_windows = True
    label_headings = ("answers", "answer")
    read_label = staticmethod(_read_answers)

    @classmethod
    def text_steps(cls, steps: TextSteps) -> TextSteps:
        return replace(
            steps, cut="only_second", cut_side="right", overlap=min(MOST_OVERLAP, steps.longest // 4)
        )

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        rows = [name for name, array in clues.outputs.items() if array.ndim == 2 and array.dtype.kind == "f"]
        named = [name for word in ("start", "end") for name in rows if word in name.lower()]
        if len(ends := named or rows) == 2:
            return {"outputs": ends}
        what = "logits for a span's start and end"
        return {"outputs": [cls.only_output(clues, lambda a: a.ndim == 3 and a.shape[2] == 2, what, "logit")]}

    def label_shape(self, outputs: Arrays) -> tuple[int, ...]:
        return (2,)

    def spans(self, outputs: Arrays, batch: Batch) -> list[Span | None]:
        ends = np.concatenate([np.atleast_3d(outputs[name]) for name in self.spec.outputs], 2)
        mask, found = real_tokens(batch.feed), list[Span | None]()
        for row, logits in enumerate(np.nan_to_num(ends.astype(np.float64))):
            places = np.arange(len(logits)) if mask is None else np.flatnonzero(mask[row])
            rivals = places
            if batch.origins:  # the first token stands for "no answer", and takes its share
                places = np.array([place for place, _, _ in batch.origins[row].of_text()], int)
                rivals = np.concatenate([places, [batch.origins[row].start]])
            if not len(places):
                found.append(None)
                continue
            starts, stops = log_softmax(logits[rivals], axis=0)[: len(places)].T
            padded = np.pad(stops, (0, LONGEST_ANSWER), constant_values=-np.inf)
            scores = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, LONGEST_ANSWER)[:-1]
            first, more = divmod(int(scores.argmax()), LONGEST_ANSWER)
            second, best = np.partition(scores.reshape(-1), -2)[-2:]
            found.append(
                Span(int(places[first]), int(places[first + more]), float(np.exp(best)), best - second)
            )
        return found

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        found = []
        for row, span in enumerate(self.spans(outputs, batch)):
            if span is None:
                found.append(Prediction(text="", start=0, end=0, score=0))
            elif batch.origins:
                start, end = _characters(span, origin := batch.origins[row])
                found.append(Prediction(text=origin.text[start:end], start=start, end=end, score=span.score))
            else:
                found.append(Prediction(start=span.first, end=span.last + 1, score=span.score))
        return found

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        span = f"{prediction.start} to {prediction.end}" if prediction.text is None else prediction.text
        return f"{span} ({prediction.score:.1%})"

    def judge(self) -> SpanJudge:
        return SpanJudge(self)


def _f1(prediction: Prediction, label: Any) -> float:
    if prediction.text is None:  # the label has the first and the last token's place
        return overlap_f1(
            range(int(label[0]), int(label[1]) + 1), range(prediction.start or 0, prediction.end or 0)
        )
    return max(overlap_f1(_words(answer), _words(prediction.text)) for answer in label)


class SpanJudge(CountingJudge):
    names = ("same span on clear samples", "F1")

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        if batch.labels is None:
            pairs = list(zip(self.task.spans(reference, batch), self.task.spans(output, batch), strict=True))
            clear = np.array([bool(before and before.lead >= CLEAR_LEAD) for before, _ in pairs])
            same = np.array([bool(before and before[:2] == after[:2]) for before, after in pairs])
            return np.stack([clear, clear], 1) * 1.0, np.stack([clear & same, clear], 1) * 1.0

        def scores(outputs: Arrays) -> Array:
            pairs = zip(self.task.predictions(outputs, batch), batch.labels, strict=True)
            return np.array([[_f1(prediction, label), 1] for prediction, label in pairs])

        return scores(reference), scores(output)
