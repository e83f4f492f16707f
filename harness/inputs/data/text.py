"""Texts and pairs of texts, for a model that has a tokenizer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.core import Array, Arrays, InputError
from harness.inputs.data.labels import plain
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import IDENTITY, Samples, digest
from harness.inputs.data.tables.listing import Listing, group_numbers
from harness.inputs.data.tables.roles import find_roles
from harness.inputs.data.tables.table import Table, key, unpacked
from harness.inputs.sources.facts import InputSpec
from harness.tasks.preprocessing.text import Part, Text, TextSteps, Tokens

EXAMPLE_LENGTH = 64
PARTS_BY_NAME: dict[str, Part] = {"pad": "padding", "mask": "mask", "type|segment": "types", "len": "lengths"}
OPTIONAL_NAMES = re.compile(r"(attention_|.*padding_)?mask|lengths?")
SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(kw_only=True)
class TextSamples(Samples):
    texts: Sequence[Text]
    lines: Sequence[int]
    steps: TextSteps

    def __len__(self) -> int:
        return len(self.texts)

    def prepare(self, rows: Array) -> tuple[Arrays, list[Tokens]]:
        return self.steps([self.texts[row] for row in rows])

    def identities(self) -> Array:
        joined = (text if isinstance(text, str) else "\0".join(text) for text in self.texts)
        return np.fromiter((digest(text.encode()) for text in joined), IDENTITY)

    def place(self, row: int) -> str:
        return f"{self.source}, row {self.lines[row]}" if len(self) > 1 else self.source

    def example_sizes(self) -> dict[str, int]:
        return {"sequence": min(EXAMPLE_LENGTH, self.steps.longest)}

    @property
    def are_pairs(self) -> bool:
        return not isinstance(self.texts[0], str)


def _part(spec: InputSpec) -> Part | None:
    return next((part for words, part in PARTS_BY_NAME.items() if re.search(words, spec.name.lower())), None)


def _input_parts(steps: TextSteps, model: ModelInputs) -> dict[str, tuple[Part, str]]:
    """What each of the model's own inputs holds, going by its name."""
    taken = [
        s for s in model.inputs if s.required or s.name in steps.inputs or OPTIONAL_NAMES.fullmatch(s.name)
    ]
    ids = [spec.name for spec in taken if not _part(spec)]
    if len(ids) > 1:
        raise InputError(
            f"a tokenizer gives ids, their mask and their types, but the model takes {' and '.join(ids)}"
        )
    parts: dict[str, tuple[Part, str]] = {} if ids else {model.only_input("text").name: ("ids", "int64")}
    for spec in taken:
        part = _part(spec) or "ids"
        parts[spec.name] = part, spec.dtype or ("bool" if part == "padding" else "int64")
    return parts


def text_steps(model: ModelInputs, source: str) -> list[TextSteps]:
    if (steps := model.processors.text) is None:
        advice = model.processors.problem or "name one with --processor hf:NAME"
        raise InputError(f"{source} is text, but the model has no tokenizer; {advice}")
    if fixed := model.inputs and model.inputs[0].fixed_shape:
        steps = replace(steps, longest=fixed[0], fixed_length=True)
    steps = model.task.text_steps(steps) if model.task else steps
    as_a_dict = [steps] if model.inner_names(steps.inputs) or not model.inputs else []
    return [replace(steps, inputs=_input_parts(steps, model)), *as_a_dict]


def _text(cell: Any, heading: str) -> str:
    words = unpacked(cell) if key(heading) in ("tokens", "words") else cell
    if isinstance(words, list) and key(heading) in ("tokens", "words"):
        cell = " ".join("".join(str(word).split()) or "_" for word in words)
    if cell is None or cell != cell:
        raise InputError(f"{heading} is missing")
    if not isinstance(cell, str | int | float):
        raise InputError(f"{heading} holds a {type(cell).__name__}, not a text")
    return SURROGATE.sub("\N{REPLACEMENT CHARACTER}", str(cell))  # half an emoji, where a text was cut


def read_texts(table: Table, model: ModelInputs) -> list[Samples]:
    ways, roles = text_steps(model, table.source), find_roles(table, model, "text")
    columns = [*roles["text"], *roles.get("text_pair", ())]

    def sample(cells: list[Any]) -> Any:
        texts = tuple(_text(cells[column], table.name(column)) for column in columns)
        return texts if len(texts) > 1 else texts[0]

    listing = Listing.of(table, roles, model, sample)
    first = TextSamples(source=table.source, texts=listing.samples, lines=listing.lines, steps=ways[0])
    first.classes, first.preprocessing = model.classes, ways[0].described()
    listing.complete(first, model)
    if first.groups is None and first.are_pairs and (model.task_name == "rank" or model.facts.one_score):
        first.groups = group_numbers(plain(text[0]) for text in listing.samples)
    return [replace(first, steps=steps, ragged_axes=_ragged_axes(steps)) for steps in ways]


def _ragged_axes(steps: TextSteps) -> dict[str, dict[int, str]]:
    along = [name for name, (part, _) in steps.inputs.items() if part != "lengths" and not steps.fixed_length]
    return {name: {0: "sequence"} for name in along}
