"""Folders of pictures and sound, with masks, boxes and transcripts, as people save them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import digit_scenes
import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from support import Net, everything, read

import harness
from harness import InputError
from harness.core import limits
from harness.inputs.data.media import images
from harness.inputs.data.parts import find_parts

SHAPE, COUNT = (3, 48, 64), 6
SCENES = list(digit_scenes.scenes(COUNT))


def pictures(data, **options):
    return read(data, SHAPE, normalize="unit", **options)


def boxes_of(samples):
    found = []
    for truth in map(samples.annotations.__getitem__, range(len(samples))):
        corners = (truth.boxes * ([64, 48] * 2 if truth.relative else 1)).round().tolist()
        found.append([(kind, *box) for kind, box in zip(truth.classes, corners, strict=True)])
    return found


def edit_files(pattern, change):
    for file in sorted(Path().glob(pattern)):
        file.write_bytes(change(file.read_text()).encode())


def as_outlines(text):
    rows = [list(map(float, line.split())) for line in text.splitlines()]
    corners = [(k, x - w / 2, y - h / 2, x + w / 2, y, x, y + h / 2) for k, x, y, w, h in rows]
    return "\n".join(" ".join(map(str, row)) for row in corners)


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: f"\ufeff{text}\n\n".replace("\n", " \r\n"),
        lambda t: t.replace(" ", "\t"),
        as_outlines,
    ],
)
def test_yolo_labels(change):
    digit_scenes.save("set", COUNT, "yolo")
    edit_files("set/labels/*.txt", change)
    Path("set/labels/5.txt").unlink()
    samples = pictures("set")
    assert (boxes_of(samples), samples.classes) == ([*(s[2] for s in SCENES[:5]), []], digit_scenes.NAMES)


def test_yolo_labels_in_pixels_are_refused():
    digit_scenes.save("set", COUNT, "yolo")
    Path("set/labels/2.txt").write_text("0 8 8 16 16")
    with pytest.raises(InputError, match=r"2\.txt, row 1 .* shares of the picture"):
        pictures("set")


@pytest.mark.parametrize("given", ["set", "set/annotations/instances.json"])
def test_coco_in_any_order_with_classes_matched_by_name(given):
    digit_scenes.save("set", COUNT, "coco")
    edit_files("set/*/*.json", lambda text: json.dumps(json.loads(text), indent=1, sort_keys=True))
    found = boxes_of(pictures(given, classes="Blue,Green,Red"))
    assert found == [[(2 - kind, *box) for kind, *box in boxes] for _, _, boxes in SCENES]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"bbox"', '"box"', "entry 1 of annotations has no 'bbox'"),
        ('"image_id": 100', '"image_id": 7', "the image 7 is not listed"),
        ('"id": 101', '"id": 100', "two images with the id 100"),
        ("3.png", "lost.png", "lost.png cannot be read"),
        ('"categories"', "", "not JSON"),
    ],
)
def test_a_faulty_coco_file_names_its_fault(old, new, message):
    digit_scenes.save("set", COUNT, "coco")
    edit_files("set/*/*.json", lambda text: text.replace(old, new))
    with pytest.raises(InputError, match=message):
        pictures("set/annotations/instances.json")


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "{}.png"), ("P", "{}_mask.PNG"), ("RGB", "{}.bmp"), ("I;16", "mask_{}.tif")]
)
def test_masks(mode, name):
    digit_scenes.save("set", COUNT, "masks")
    for file in list(Path("set/masks").iterdir()):
        mask = Image.open(file).convert(mode)
        if mode == "P":
            mask.putpalette(np.random.default_rng(0).bytes(768))
        file.unlink()
        mask.save(file.with_name(name.format(file.stem)))
    samples = pictures("set")
    np.testing.assert_array_equal([samples.annotations[row] for row in range(COUNT)], [s[1] for s in SCENES])


def test_a_mask_that_is_missing_or_holds_another_class_is_named():
    masks = pictures(digit_scenes.save("set", COUNT, "masks")).annotations
    Image.new("L", (64, 48), 19).save("set/masks/2.png")
    masks.fit(4, False)
    with pytest.raises(InputError, match=r"2\.png holds 19.*--ignore-label"):
        masks[2]
    assert replace(masks, ignored=19)[2].max() == 19
    Path("set/masks/3.png").unlink()
    with pytest.raises(InputError, match=r"3\.png has no mask"):
        pictures("set")


def coloured(folder, names, count):
    """The class is the brightest channel."""
    for number in range(count):
        name = names[number % len(names)]
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        colour = 150 * np.eye(3, dtype=int)["abc".index(name)] + [number, len(folder), 0]
        Image.new("RGB", (4, 4), tuple(colour)).save(f"{folder}/{name}/{number}.png")


def export(**options):
    Net(3, 4, 4).add("GlobalAveragePool").add("Flatten").save("net.onnx")
    return harness.export("net.onnx", normalize="raw", variants=["ort-fp32"], **options)


def test_split_folders_are_splits_and_an_empty_class_shifts_no_label():
    coloured("set/Train", "abc", 30)
    coloured("set/val", "ac", 20)
    manifest = export(data="set")
    assert (manifest.data.train + manifest.data.validation, manifest.data.test) == (30, 20)
    assert (manifest.data.classes, manifest.variants[0].parity.accuracy) == (["a", "b", "c"], 1)
    with pytest.raises(InputError, match=r"names 2 classes .* the model has 3"):
        export(data="set/val")
    Path("set/val/b").mkdir()
    assert export(data="set/val").variants[0].parity.accuracy == 1


def test_a_class_named_train_is_no_split():
    for name in ("train", "truck"):
        Path("set", name).mkdir(parents=True)
    assert find_parts("set", None).train == "set"


def test_yolos_own_file_names_the_splits_and_the_classes():
    for part in ("train", "valid"):
        Path(digit_scenes.save(f"set/{part}", COUNT, "yolo"), "classes.txt").unlink()
    Path("set/data.yaml").write_text("train: ../train/images\nval: ../valid/images\nnames: [no, on, '3']")
    assert find_parts("set/data.yaml", None)[:3] == (Path("set/train/images"), Path("set/valid/images"), None)
    assert pictures("set/train").classes == ["no", "on", "3"]


def test_a_repeat_run_decodes_only_what_it_uses_and_sees_a_changed_file(monkeypatch):
    coloured("set", "abc", 100)
    first, opened, open_picture = export(data="set"), [], images.open_picture
    monkeypatch.setattr(images, "open_picture", lambda file: opened.append(file) or open_picture(file))
    assert export(data="set").hashes == first.hashes
    assert len(set(opened)) < 50
    Path("set/a/0.png").write_bytes(b"broken")
    with pytest.raises(InputError, match=r"0\.png cannot be read"):
        export(data="set")


def test_a_table_may_name_its_pictures_or_hold_them():
    coloured("set", "abc", 6)
    files = sorted(Path("set").rglob("*.png"))
    labels, expected = [file.parent.name for file in files], pictures("set")
    pd.DataFrame({"image": [{"bytes": f.read_bytes()} for f in files], "label": labels}).to_parquet(
        "a.parquet"
    )
    shutil.copytree("set", "listed")
    names = [f"{file.parent.name}\\{file.name}" for file in files]
    pd.DataFrame({"file_name": names, "label": labels}).to_csv("listed/metadata.csv", index=False)
    for samples in (pictures("a.parquet"), pictures("listed")):
        np.testing.assert_array_equal(everything(samples), everything(expected))
        np.testing.assert_array_equal(samples.labels, expected.labels)


def test_a_tiff_of_32_bit_integers_up_to_255_is_not_black():
    Path("set").mkdir()
    for number in range(3):
        Image.fromarray(np.full((48, 64), 255 - number, np.int32)).save(f"set/{number}.tif")
    assert everything(pictures("set"))[0].min() == 1


def tone(rate, pitch):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(rate // 2) / rate)


@pytest.mark.parametrize(
    ("suffix", "rate", "subtype", "channels"),
    [
        ("wav", 16000, "PCM_16", 1),
        ("WAV", 8000, "PCM_U8", 1),
        ("wav", 8000, "ULAW", 1),
        ("wav", 48000, "FLOAT", 2),
        ("wav", 22050, "PCM_32", 6),
        ("flac", 44100, "PCM_24", 2),
    ],
)
def test_sound_in_any_form_gives_the_same_waveform(suffix, rate, subtype, channels):
    Path("set").mkdir()
    for pitch in (200, 300, 400):
        soundfile.write(f"set/{pitch}.{suffix}", np.stack([tone(rate, pitch)] * channels, 1), rate, subtype)
    found = everything(read("set", sample_rate=16000))[0]
    np.testing.assert_allclose(found[200:-200], tone(16000, 200)[200:-200], atol=0.02)


def test_transcripts_beside_the_sound_and_faulty_sound(monkeypatch):
    Path("set/19").mkdir(parents=True)
    for pitch in (200, 300, 400):
        soundfile.write(f"set/19/{pitch}.flac", np.tile(tone(8000, pitch), 6), 8000)
    Path("set/19/19.trans.txt").write_text("200 LOW\n300 A BIT HIGHER\n")
    options = {"sample_rate": 16000, "task": "transcribe"}
    with pytest.raises(InputError, match=r"400\.flac has no transcript"):
        read("set", **options)
    Path("set/19/400.txt").write_text("high\n")
    assert [*map(read("set", **options).annotations.__getitem__, range(3))] == ["LOW", "A BIT HIGHER", "high"]
    Path("set/19/400.flac").write_text("not sound")
    with pytest.raises(InputError, match=r"400\.flac cannot be read as sound"):
        read("set", **options)
    monkeypatch.setattr(limits, "AUDIO_SECONDS", 2)
    with pytest.raises(InputError, match="3 seconds; the limit is 2"):
        read("set", **options)
