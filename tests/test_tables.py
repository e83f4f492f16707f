"""Tables of texts, as people save them."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read
from tokenizers import Tokenizer, models

from harness import InputError
from harness.core import limits
from harness.inputs.data.splits import make_splits
from harness.inputs.sources.facts import Facts, InputSpec, Processors
from harness.tasks.preprocessing.text import TextSteps

STEPS = TextSteps({"ids": ("ids", "int64")}, 16, 0, Tokenizer(models.WordLevel({"?": 0}, "?")).to_str())
TEXTS = ['Café, "très" bon', "NA", "two\nlines", "0012", "{not: json}", "2024-01-01"]
FRAME = pd.DataFrame({"text": TEXTS, "label": ["good", "bad"] * 3})
RECORDS = FRAME.to_dict("records")
LINES = [json.dumps(record) for record in RECORDS]


def texts(data, classes=None, **options):
    facts = Facts(
        [InputSpec("ids", "int64")], takes_text=True, processors=Processors("", STEPS), classes=classes
    )
    return read(data, facts=facts, **options)


def written(text, encoding="utf-8"):
    return lambda name: Path(name).write_bytes(text.encode(encoding))


FORMS = {
    "plain.csv": lambda name: FRAME.to_csv(name, index=False),
    "indexed.CSV": FRAME.to_csv,
    "excel.csv": lambda name: FRAME.to_csv(name, sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
    "titled.csv": written("Reviews, 2024\n\n" + FRAME.rename(columns=str.title).to_csv(index=False) + ",\n"),
    "tabs.tsv": lambda name: FRAME[["label", "text"]].to_csv(name, sep="\t", index=False),
    "plain.jsonl": written("\n".join(LINES)),
    "windows.ndjson": written("\ufeff" + "\r\n\r\n".join(LINES) + "\r\n"),
    "lines.json": written("\n".join(LINES)),
    "lines.txt": written("\n".join(LINES)),
    "list.json": written(json.dumps(RECORDS, indent=2)),
    "list.jsonl": written(json.dumps(RECORDS)),
    "wrapped.json": written(json.dumps({"version": 1, "data": RECORDS})),
    "plain.parquet": FRAME.to_parquet,
    "shuffled.pq": lambda name: (
        FRAME.set_axis([5, 3, 9, 1, 0, 2]).astype({"label": "category"}).to_parquet(name)
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_samples(name):
    FORMS[name](name)
    samples = texts(name)
    assert (list(samples.texts), samples.labels.tolist(), samples.classes) == (
        TEXTS,
        [1, 0] * 3,
        ["bad", "good"],
    )


def test_a_label_or_a_query_is_the_same_however_its_letters_are_encoded():
    spellings = ["Café", "Café", "Cafe\u0301", "\uff43\uff41\uff46é", "bar"]
    assert texts([{"text": "a", "label": each} for each in spellings]).classes == ["Café", "bar"]
    assert len(set(texts([(each, "a") for each in spellings], task="rank").groups)) == 2


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=30, max_size=40, unique=True))
def test_any_text_comes_through_json_lines_and_parquet_unchanged(own):
    Path("rows.jsonl").write_text("\n".join(json.dumps({"text": each}, ensure_ascii=False) for each in own))
    pd.DataFrame({"text": own}).to_parquet("rows.parquet")
    assert list(texts("rows.jsonl").texts) == list(texts("rows.parquet").texts) == own


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_another_encoding_is_named_and_never_guessed(name):
    lines = "\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)
    Path(name).write_text(FRAME.to_csv() if name.endswith("csv") else lines, "cp1252")
    with pytest.raises(InputError, match="--encoding"):
        texts(name)
    assert list(texts(name, encoding="Windows-1252").texts) == TEXTS


def test_a_long_cell_is_read_and_one_past_the_limit_is_refused():
    FRAME.replace("NA", "word " * 40_000).to_csv("rows.csv")
    assert len(texts("rows.csv").texts[1].split()) == 40_000
    for name in ("rows.csv", "rows.jsonl"):
        Path(name).write_text(
            "text\n" * name.endswith("csv") + json.dumps("a" * (limits.CELL_CHARACTERS + 1))
        )
        with pytest.raises(InputError, match="limit of 10,000,000 characters"):
            texts(name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.jsonl", f"{LINES[0]}\n{LINES[1][:-4]}\n{LINES[2]}", "row 2 is not one JSON value"),
        ("rows.jsonl", '{"text": "a"}\n{"txt": "b"}\n{"text": "c"}', "txt|row 2: text is missing"),
        ("rows.jsonl", '{"text": {"en": "a"}}', "holds a dict"),
        ("rows.jsonl", '{"body": "a", "stars": 1}', "no column named text.*--columns text="),
        ("rows.csv", "text,reply\nhow are you today,I am very well", "text_pair=reply"),
        ("rows.csv", "text,stars\nfine,4", "--columns label=stars"),
        ("rows.json", json.dumps(RECORDS)[:-20], "cut off"),
        ("rows.parquet", "text\nfine", "not a Parquet file"),
        ("rows.xlsx", "PK", "is not read"),
        ("rows.md", "# Title", "is not read"),
    ],
)
def test_what_is_not_understood_is_an_error_and_never_text(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=message):
        texts(name)


@pytest.mark.parametrize("grouped_by", ["qid", "query"])
def test_the_rows_of_a_query_stay_in_one_split(grouped_by):
    rows = [{"qid": n % 20, "query": f"q{n % 20}", "passage": f"p{n}", "relevant": n % 3} for n in range(200)]
    pd.DataFrame(rows).drop(columns=["qid"] * (grouped_by == "query")).to_csv(
        "rows.tsv", sep="\t", index=False
    )
    samples = texts("rows.tsv", task="rank")
    splits = make_splits(samples, None, 0)
    queries = [
        {samples.texts[row][0] for row in s.rows} for s in (splits.train, splits.validation, splits.test)
    ]
    assert list(map(len, queries)) == [13, 3, 4]
    assert len(set.union(*queries)) == 20
    assert samples.labels.tolist() == [row["relevant"] for row in rows]


@pytest.mark.parametrize(
    "labels",
    [
        {"labels": [["sad", "loud"], [], ["loud"]]},
        {"labels": ["Sad; loud", "", "loud"]},
        {"labels": [[1, 1, 0], [0, 0, 0], [0, 1, 0]]},
        {"labels": [[0, 1], [], [1]]},
        {"loud": [1, 0, 1], "kind": [0, 0, 0], "sad": [1, 0, 0]},
    ],
)
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_several_labels_in_any_form(labels, name):
    frame = pd.DataFrame({"text": list("abc")} | labels)
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(name)
    samples = texts(name, ["sad", "loud", "kind"], task="multi-label")
    np.testing.assert_array_equal(samples.labels, [[1, 1, 0], [0, 0, 0], [0, 1, 0]])


def test_words_with_their_tags():
    rows = [{"tokens": [name, "sings"], "ner_tags": ["B-PER", "O"]} for name in ("Al", "Bo", "Cy")]
    samples = texts(rows, ["O", "B-PER"], task="tag")
    assert (samples.texts[1], samples.annotations[1]) == ("Bo sings", [1, 0])
    with pytest.raises(InputError, match="row 2: there are 1 tags for 2 words"):
        texts([rows[0], rows[1] | {"ner_tags": ["O"]}], ["O", "B-PER"], task="tag")


def test_squads_nested_file():
    questions = [
        {"id": n, "question": f"q{n}", "answers": [{"text": "Bo", "answer_start": 0}]} for n in range(3)
    ]
    whole = {
        "version": "1.1",
        "data": [{"title": "", "paragraphs": [{"context": "Bo sings", "qas": questions}]}],
    }
    Path("dev.json").write_text(json.dumps(whole))
    samples = texts("dev.json", task="answer")
    assert (samples.texts[2], samples.annotations[2]) == (("q2", "Bo sings"), ["Bo"])


def test_a_wide_parquet_file_keeps_its_rows_together():
    values = np.random.default_rng(0).integers(0, 99, (700, 10))
    frame = pd.DataFrame(values, columns=[f"f.{n}" for n in range(10)]).assign(label=values[:, 0] % 2)
    frame.assign(**{"f.3": frame["f.3"].map(Decimal)}).to_parquet("wide.parquet", row_group_size=300)
    samples = read("wide.parquet", (10,))
    np.testing.assert_array_equal(samples.read(np.arange(700))["x"], values)
    np.testing.assert_array_equal(samples.labels, frame["label"])
