"""Lines of text, or a table with a `text` column, for a model that has a tokenizer."""

import csv
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.core import Array, Arrays, InputError, limits
from harness.core.storage import read_text
from harness.inputs.data.arrays import LABEL_NAMES
from harness.inputs.data.labels import label_by_name, label_by_value
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples, digest
from harness.inputs.data.tables import ROWS_SNIFFED, Row, split_rows
from harness.inputs.sources.processors import tokenizer

TEXT_HEADINGS = ("text", "sentence")
TABLE_SUFFIXES = (".csv", ".tsv")
LONGEST_BY_DEFAULT = 512


@dataclass(kw_only=True)
class TextSamples(Samples):
    texts: list[str]
    lines: list[int]
    processor: str
    dtypes: dict[str, str]
    required: list[str]
    longest: int
    fixed_length: bool

    def __len__(self) -> int:
        return len(self.texts)

    def read(self, rows: Array) -> Arrays:
        tokens = tokenizer(self.processor)(
            [self.texts[row] for row in rows],
            padding="max_length" if self.fixed_length else "longest",
            truncation=True,
            max_length=self.longest,
            return_token_type_ids="token_type_ids" in self.required or None,
            return_tensors="np",
        )
        return {name: tokens[name].astype(dtype) for name, dtype in self.dtypes.items() if name in tokens}

    def identities(self) -> list[bytes]:
        return [digest(text.encode()) for text in self.texts]

    def place(self, row: int) -> str:
        return f"{self.source}, row {self.lines[row]}"


def from_texts(texts: list[str], lines: list[int], source: str, model: ModelInputs) -> TextSamples:
    if model.processor is None:
        message = f"{source} is text, but the model has no tokenizer; name one with --processor hf:NAME"
        raise InputError(message)
    if not texts:
        raise InputError(f"{source} holds no text")
    limits.refuse_past(limits.SAMPLES, len(texts), source, "lines")
    fixed = model.inputs[0].fixed_shape
    own_limit = tokenizer(model.processor).model_max_length
    longest = fixed[0] if fixed else own_limit if own_limit <= limits.SEQUENCE_LENGTH else LONGEST_BY_DEFAULT
    return TextSamples(
        source=source,
        texts=texts,
        lines=lines,
        processor=model.processor,
        dtypes={spec.name: spec.dtype or "int64" for spec in model.inputs},
        required=[spec.name for spec in model.inputs if spec.required],
        longest=longest,
        fixed_length=fixed is not None,
        classes=model.classes,
        preprocessing={"tokenizer": type(tokenizer(model.processor)).__name__, "truncated_at": longest},
    )


def read_text_file(path: Path, model: ModelInputs) -> list[Samples]:
    text = read_text(path)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        return [from_texts(list(lines.values()), list(lines), str(path), model)]
    for separator in "\t;|,":
        for line, header in itertools.islice(split_rows(text, separator, str(path)), ROWS_SNIFFED):
            headings = [cell.lower() for cell in header]
            if set(headings) & set(TEXT_HEADINGS) and (len(headings) > 1 or separator == ","):
                rows = {n: cells for n, cells in _rows(text, separator, str(path)) if n > line}
                return [_from_rows(rows, headings, path, model)]
    raise InputError(f"{path} has no column named text; plain lines of text go in a .txt file")


def _rows(text: str, separator: str, source: str) -> list[Row]:
    """Tab-separated text is often saved without quoting, and its quotation marks are then its own."""
    try:
        return list(split_rows(text, separator, source, strict=separator == "\t"))
    except InputError:
        if separator != "\t":
            raise
        return list(split_rows(text, separator, source, quoting=csv.QUOTE_NONE))


def _from_rows(rows: dict[int, list[str]], headings: list[str], path: Path, model: ModelInputs) -> Samples:
    for line, cells in rows.items():
        if len(cells) != len(headings):
            message = f"{path}, row {line} has {len(cells)} values, where the header has {len(headings)}"
            raise InputError(message)
    columns = {heading: [cells[index] for cells in rows.values()] for index, heading in enumerate(headings)}
    texts = next(columns[heading] for heading in TEXT_HEADINGS if heading in columns)
    samples = from_texts(texts, list(rows), str(path), model)
    if labels := next((columns[heading] for heading in LABEL_NAMES if heading in columns), None):
        try:
            numbers = np.array(labels, np.float64)
        except ValueError:
            label_by_name(samples, labels, model)
        else:
            label_by_value(samples, numbers, model)
    return samples
