"""Each reader, on files as people really save them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from harness_models.digits import embedded_digits
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_digits
from support import everything, normal, read

from harness import InputError
from harness.core import limits
from harness.inputs.data.labels import check_range
from harness.inputs.data.splits import make_splits
from harness.inputs.sources.facts import Facts, InputSpec
from harness.inputs.sources.processors import read_processors

VALUES = np.array([[1.5, -2, 30], [4, 5.25, 6], [7, 8, 0.5]], np.float32)
ROWS = [[*(f"{value:g}" for value in row), str(label)] for label, row in enumerate(VALUES)]


def table(text, shape=(3,), **options):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read("t.csv", shape, **options)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=120)
@given(
    separator=st.sampled_from([",", ";", "\t", ", ", " ", "|"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff"]),
    title=st.sampled_from([[], ["Digits"], ["Measured in 2024, by lab 3", ""]]),
    header=st.sampled_from(
        [None, ["a", "b", "c", "Label"], ["a", "b", "c", "digit"], ["0", "1", "2", "label"]]
    ),
    quote=st.sampled_from(["", '"']),
    gaps=st.booleans(),
    trailing=st.booleans(),
    shape=st.sampled_from([(3,), None]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    separator, newline, start, title, header, quote, gaps, trailing, shape
):
    rows = [[f"{quote}{cell}{quote}" for cell in row] for row in ([header] if header else []) + ROWS]
    lines = [separator.join(row) + separator * trailing for row in rows]
    lines = [part for line in lines for part in (line, "", separator * 3)] if gaps else lines
    samples = table(start + newline.join(title + lines), shape)
    np.testing.assert_array_equal(everything(samples), VALUES)
    assert samples.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "1,5;-2;30;0\n4;5,25;6;1\n7;8;0,5;2",
        "label,a,b,c,notes\n0,1.5,-2,30,\n1,4,5.25,6,\n2,7,8,.5,",
        "file,a,b,c,label\nx.png,1.5,-2,30,0\ny.png,4,5.25,6,1\nz.png,7,8,.5,2",
        "label,a,b,c\n0,1.5,-2,30\n1,4,5.25,6\n2,7,8,.5",
        ",a,b,c,label\n0,1.5,-2,30,0\n1,4,5.25,6,1\n2,7,8,.5,2.0",
        "1.5,-2,30,ant\n4,5.25,6,bee\n7,8,.5,cat",
    ],
)
def test_decimal_commas_moved_labels_row_numbers_and_named_classes(text):
    samples = table(text)
    np.testing.assert_array_equal(everything(samples), VALUES)
    assert samples.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,0\n\n4,5,1\n7,8,9,1", "t.csv, row 3 has 3 values"),
        ("1,2,0\n4,5,6,1\n7,8,9,1", "t.csv, row 1 has 3 values"),
        ("1,x,3,0\n4,5,6,1", "t.csv, row 1: 'x' is not"),
        ("1,2,3,0\n4,NaN,6,1", "t.csv, row 2: 'NaN' is not"),
        ("1,2,3,0\n4,,6,1", "t.csv, row 2: a cell is empty"),
        ("1,2,3,0\n4,5,6,1\n4,5,7,two", "t.csv, row 3: the label 'two'"),
        ("1,234;2;3;0\n4;5;6;1", "row 1: '1,234' could hold"),
        ("1,2,3,4,5,0\n1,2,3,4,5,1", "the model takes 3"),
        ("label,b,c\n1,2,3,0", "row 1 has 3 headings for 4 columns"),
        ("a,b,c,label", "no rows of numbers"),
        ("1,2,3,0".encode("utf-16"), "save the file as UTF-8"),
        ("", "is empty"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_table_is_refused_with_its_file_and_row(text, message):
    with pytest.raises(InputError, match=message):
        table(text)


def test_a_label_out_of_range_names_its_row():
    with pytest.raises(InputError, match=r"t.csv, row 3: the label 7 is outside"):
        check_range(table("a,b,c,label\n1,2,3,0\n4,5,6,7"), 4)


def test_input_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 5)
    with pytest.raises(InputError, match="has 7 bytes; the limit is 5"):
        table("1,2,3,0")


GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def test_every_kind_of_image_is_the_picture_that_a_person_sees(tmp_path):
    folder = tmp_path / "pictures"
    folder.mkdir()
    picture, turned = Image.fromarray(GREY), Image.Exif()
    turned[0x0112] = 6
    ink = Image.fromarray(np.dstack([np.zeros((6, 8, 3), np.uint8), 255 - GREY]))
    picture.save(folder / "grey.PNG")
    picture.convert("RGB").save(folder / "rgb.bmp")
    picture.convert("P").save(folder / "palette.png")
    ink.save(folder / "transparent.png")
    Image.fromarray(GREY.astype(np.uint16) * 257).save(folder / "sixteen.png")
    picture.rotate(90, expand=True).save(folder / "turned.JPG", "JPEG", exif=turned, quality=100)
    for stray in (".DS_Store", "Thumbs.db", "._grey.png", "notes.txt"):
        (folder / stray).write_text("not a picture")
    images = everything(read(folder, (3, 6, 8), normalize="unit"))
    np.testing.assert_allclose(images, np.broadcast_to(GREY / 255, (6, 3, 6, 8)), atol=0.006)


def make_classes(*names):
    for index, name in enumerate(names):
        Path("data", name).mkdir(parents=True)
        Image.new("RGB", (5 + index, 5), (255, 0, index)).save(Path("data", name, "a.png"))
    return "data"


def test_class_folders_are_matched_by_name_and_mixed_sizes_are_scaled():
    samples = read(make_classes("forest", "Sea"), (3, 4, 4), normalize="imagenet", classes="Sea,Urban,Forest")
    assert dict(zip((Path(file).parent.name for file in samples.files), samples.labels, strict=True)) == {
        "Sea": 0,
        "forest": 2,
    }
    np.testing.assert_allclose(everything(samples)[:, 0], (1 - 0.485) / 0.229, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 4, 4), {}, "--normalize"),
        (None, {"normalize": "unit"}, "differ in size; give --input-shape"),
        ((3, 4, 4), {"normalize": "unit", "classes": "cats,dog"}, "no class 'cat'; did you mean cats"),
    ],
)
def test_nothing_about_images_is_guessed(shape, options, message):
    with pytest.raises(InputError, match=message):
        read(make_classes("cat", "dog"), shape, **options)


def test_a_corrupt_image_is_named():
    folder = make_classes("a")
    Path("data/a/cut.png").write_bytes(Path("data/a/a.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        read(folder, (3, 4, 4), normalize="unit")


def test_arrays_are_converted_where_one_reading_is_possible():
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3), np.uint8)
    expected = pixels.transpose(0, 3, 1, 2) / 255
    for array in (
        pixels,
        pixels.transpose(0, 3, 1, 2),
        pixels.astype(np.uint16) * 257,
        pixels / 255,
        expected,
    ):
        np.savez_compressed("a.npz", images=array, labels=np.arange(5))
        images = everything(read("a.npz", (3, 6, 7), normalize="unit"))
        assert images.dtype == np.float32
        np.testing.assert_allclose(images, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((4, 3, 2, 2), np.uint8)}, "--normalize"),
        ({"x": np.zeros((4, 5))}, r"shape \(5,\), but"),
        ({"x": np.full((4, 3, 2, 2), np.nan)}, "sample 1: x holds NaN"),
        ({"x": np.zeros((4, 3, 2, 2)), "labels": np.zeros(3)}, "x has 4, labels has 3"),
        ({"x": np.zeros((4, 3, 2, 2)), "lables": np.zeros(4)}, "did you mean labels"),
        ({"x": np.array([{}, {}])}, "not a plain array"),
    ],
)
def test_bad_arrays_get_a_message(arrays, message):
    np.savez("a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("a.npz", (3, 2, 2))


def test_arrays_tensors_datasets_and_loaders_give_the_same_splits():
    values, labels = torch.from_numpy(normal(50, 3)), torch.arange(50) % 2
    dataset = torch.utils.data.TensorDataset(values, labels)
    forms = [
        (values.numpy(), labels.numpy()),
        {"x": values, "labels": labels},
        dataset,
        torch.utils.data.DataLoader(dataset, 7, shuffle=True),
    ]
    assert len({make_splits(read(form, (3,)), None, 0).test.hash for form in forms}) == 1


def test_several_inputs_keep_their_names_and_types():
    facts = Facts([InputSpec("ids"), InputSpec("mask"), InputSpec("extra", required=False)])
    feed = read({"mask": np.ones((4, 2), bool), "ids": np.ones((4, 2), np.int64)}, facts=facts).read(
        np.arange(4)
    )
    assert [(name, array.dtype.name) for name, array in feed.items()] == [("ids", "int64"), ("mask", "bool")]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(3, 400), st.integers(1, 7), st.integers(0, 99))
def test_splits_are_disjoint_and_stratified(count, classes, seed):
    samples = read({"x": normal(count, 3), "labels": np.arange(count) % classes}, (3,))
    splits = make_splits(samples, None, seed)
    assert sorted(np.concatenate([splits.train.rows, splits.validation.rows, splits.test.rows])) == list(
        range(count)
    )
    assert len(splits.test) == -(-count // 5)
    assert len(splits.train) and len(splits.validation)
    assert np.ptp(np.bincount(splits.test.labels, minlength=classes)) <= 2


def test_test_samples_that_occur_in_training_are_left_out():
    values = normal(100, 3)
    splits = make_splits(read(values[:60], (3,)), read(values[50:], (3,)), 0)
    assert (splits.summary.test_duplicates, sorted(splits.test.rows)) == (10, list(range(10, 50)))
    with pytest.raises(InputError, match="leaves too few"):
        make_splits(read(values[:60], (3,)), read(values[:62], (3,)), 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("raw.tsv", 'Text\tlabel\n"Never again" she said\t0\n# 1 for me\t1\n"Open, then\t1\n'),
        ("quoted.tsv", 'text\tlabel\n"""Never again"" she said"\t0\n# 1 for me\t1\n"""Open, then"\t1\n'),
        (
            "titled.csv",
            'Reviews\n\ntext;label\n"""Never again"" she said";0\n# 1 for me;1\n"""Open, then";1\n',
        ),
    ],
)
def test_sentences_keep_their_quotation_marks_and_hashes(name, content):
    transformers = pytest.importorskip("transformers")
    words = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])}
    transformers.BertTokenizer(vocab=words).save_pretrained("tokenizer")
    Path(name).write_text(content)
    samples = read(
        name,
        facts=Facts(
            [InputSpec("input_ids", "int64")], takes_text=True, processors=read_processors("tokenizer", None)
        ),
    )
    assert list(samples.texts) == ['"Never again" she said', "# 1 for me", '"Open, then']
    assert samples.labels.tolist() == [0, 1, 1]


def test_the_embedded_digits_are_scikit_learns():
    ours, theirs = embedded_digits(), load_digits()
    np.testing.assert_array_equal(ours["x"], theirs.data)
    np.testing.assert_array_equal(ours["labels"], theirs.target)
