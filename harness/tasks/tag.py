"""A tag for each token, and the entities that they make."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.core import Array, Arrays, InputError, nearest
from harness.records import Entity, Prediction
from harness.tasks.base import Batch, Clues, Task
from harness.tasks.counting import CountingJudge
from harness.tasks.logits import activated, class_logits, find_activation, is_clear
from harness.tasks.padding import real_tokens
from harness.tasks.preprocessing.text import Text

UNLABELLED = -100
OUTSIDE = "O"
PREFIXED = re.compile(r"([BIESLU])-(.+)")


def spans(tags: Sequence[str], join_plain: bool) -> list[tuple[str, int, int]]:
    """Each entity's kind, start and end, as CoNLL's script finds them. Tags without a prefix may join too."""
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for place, tag in enumerate(tags):
        match = PREFIXED.fullmatch(tag)
        prefix, kind = match.groups() if match else ("I" if join_plain else "S", tag)
        if kind == open_kind and prefix in "IEL":
            found[-1] = (kind, found[-1][1], place + 1)
        elif tag != OUTSIDE:
            found.append((kind, place, place + 1))
        open_kind = kind if tag != OUTSIDE and prefix in "BI" else None
    return found


def _read_tags(cell: Any, classes: list[str] | None, text: Text) -> list[int]:
    tags, words = cell if isinstance(cell, list) else str(cell).split(), len(str(text).split())
    if len(tags) != words:
        raise InputError(f"there are {len(tags)} tags for {words} words")
    numbers = {name.upper(): number for number, name in enumerate(classes or ())}
    for tag in map(str, tags):
        if tag.upper() in numbers:
            continue
        if not classes and not re.fullmatch(r"-?\d+", tag):
            raise InputError(f"the tag {tag!r} is a name, and the model has none; give them with --classes")
        if not re.fullmatch(r"-?\d+", tag) or (classes and int(tag) >= len(classes)):
            raise InputError(f"the model has no tag {tag!r}; {nearest(tag, classes or ())}")
        numbers[tag] = int(tag)
    return [numbers[str(tag).upper()] for tag in tags]


def _length(feed: Arrays) -> int | None:
    return next((array.shape[1] for array in feed.values() if array.ndim > 1), None)


class Tag(Task):
    name = "tag"
    kind = "logits"
    label_headings = ("ner_tags", "tags")
    read_label = staticmethod(_read_tags)

    @classmethod
    def fit(cls, clues: Clues) -> dict[str, Any]:
        output = cls.only_output(clues, lambda array: array.ndim == 3, "logits for each token", "logit")
        shape, length = clues.outputs[output].shape, _length(clues.feed)
        length = clues.labels.shape[1] if clues.labels is not None and clues.labels.ndim == 2 else length
        axis = 1 if shape[2] == length != shape[1] else 2
        activation = find_activation(clues, lambda outputs: np.moveaxis(outputs[output], axis, -1), "softmax")
        return {
            "outputs": [output],
            "activation": activation,
            "layout": "classes first" if axis == 1 else None,
        }

    def logits(self, outputs: Arrays) -> Array:
        scores = outputs[self.spec.outputs[0]]
        return class_logits(scores.swapaxes(1, 2) if self.spec.layout else scores, self.spec.activation)

    def class_count(self, outputs: Arrays, labels: Array | None) -> int:
        return self.logits(outputs).shape[-1]

    def tokens(self, batch: Batch, row: int, length: int) -> list[tuple[int, int, int]]:
        """Each real token's place in its row, and in the text."""
        if batch.origins:
            return batch.origins[row].of_text()
        mask = real_tokens(batch.feed)
        places = (
            np.flatnonzero(mask[row]).tolist()
            if mask is not None and mask.shape[1] == length
            else range(length)
        )
        return [(place, place, place + 1) for place in places]

    def predictions(self, outputs: Arrays, batch: Batch) -> list[Prediction]:
        found = []
        for row, shares in enumerate(activated(self.logits(outputs), "softmax")):
            tokens = self.tokens(batch, row, len(shares))
            own, text = (
                shares[[place for place, _, _ in tokens]],
                batch.origins[row].text if batch.origins else "",
            )
            entities = []
            for kind, first, end in spans([*map(self.class_name, own.argmax(1))], join_plain=True):
                start, stop, score = tokens[first][1], tokens[end - 1][2], own[first:end].max(1).mean()
                entities.append(Entity(label=kind, text=text[start:stop], start=start, end=stop, score=score))
            found.append(Prediction(entities=entities))
        return found

    @staticmethod
    def summary(prediction: Prediction, classes: list[str] | None) -> str:
        entities = prediction.entities or ()
        return ", ".join(f"{each.text or each.start} ({each.label})" for each in entities) or "no entity"

    def judge(self) -> EntityJudge:
        return EntityJudge(self)


def _at_first_tokens(tags: list[int], text: str, tokens: list[tuple[int, int, int]], length: int) -> Array:
    """A word is judged by its first token. One past the cut is left out."""
    truth, ends = np.full(length, UNLABELLED), [end for _, _, end in tokens]
    for tag, word in zip(tags, re.finditer(r"\S+", text), strict=True):
        first = int(np.searchsorted(ends, word.start(), side="right"))
        if first < len(tokens) and tokens[first][1] < word.end():
            truth[tokens[first][0]] = tag
    return truth


class EntityJudge(CountingJudge):
    names = ("F1 against the reference's tags", "F1")

    def _entities(self, tags: Array) -> set[tuple[str, int, int]]:
        return set(spans([*map(self.task.class_name, tags)], join_plain=False))

    def counts(self, batch: Batch, reference: Arrays, output: Arrays) -> tuple[Array, Array]:
        before, after = self.task.logits(reference), self.task.logits(output)
        rows = []
        for row, (expected, found) in enumerate(zip(before.argmax(-1), after.argmax(-1), strict=True)):
            tokens = self.task.tokens(batch, row, len(expected))
            places = np.array([place for place, _, _ in tokens], int)
            if batch.labels is None:
                truth, found = expected, np.where(is_clear(before[row]), found, expected)
            elif batch.origins:
                truth = _at_first_tokens(batch.labels[row], batch.origins[row].text, tokens, len(expected))
            else:
                truth = batch.labels[row]
            places = places[(truth[places] >= 0) & (truth[places] < before.shape[-1])]
            true, *answers = (self._entities(each[places]) for each in (truth, expected, found))
            rows.append([[2 * len(true & each), len(true) + len(each)] for each in answers])
        counts = np.array(rows)
        return counts[:, 0], counts[:, 1]
