"""Users' own modules go through each task, from a data file to a verdict and to answers."""

import json
import subprocess
import sys
from pathlib import Path

import digit_scenes
import numpy as np
import pytest
import soundfile
import torch
from digit_scenes import CELL, COLUMNS, NAMES, ROWS
from PIL import Image, ImageDraw, ImageFont
from support import QUICK, Net, normal, run_onnx
from torch import nn

import harness
from harness import InputError

FP32 = {"variants": ["ort-fp32"]}
PICTURES = {"normalize": "unit", "input_shape": f"3,{ROWS * CELL},{COLUMNS * CELL}"}


def figure(result, variant="ort-fp32"):
    (found,) = (each for each in result.variants if each.name == variant)
    assert found.status == "ok", found.reason
    return found.parity.task_metric.name, pytest.approx(found.parity.task_metric.value, abs=1e-6)


def as_onnx(module, *sample, outputs=None):
    """Quicker to judge than the module."""
    settings = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "dynamo": False}
    torch.onnx.export(module.eval(), (torch.zeros(2, *sample),), "net.onnx", output_names=outputs, **settings)
    return "net.onnx"


class Inks(nn.Module):
    def forward(self, x):
        return torch.cat([torch.zeros_like(x[:, :1]), 10 * x - 4.5], 1)


class YoloHead(nn.Module):
    """Two boxes for each cell, of which the weaker has to be suppressed."""

    def __init__(self, objectness=False):
        super().__init__()
        centres = [
            [(column + 0.5) * CELL, (row + 0.5) * CELL] for row in range(ROWS) for column in range(COLUMNS)
        ]
        boxes = torch.tensor([[*centre, CELL, CELL] for centre in centres]).T
        self.register_buffer("boxes", torch.cat([boxes, boxes + 0.5], 1))
        self.objectness = objectness

    def forward(self, x):
        ink = nn.functional.avg_pool2d(x, CELL).flatten(2)
        scores = torch.sigmoid(torch.cat([40 * ink - 4, 40 * ink - 5], 2))
        boxes = self.boxes.expand(x.shape[0], -1, -1)
        if self.objectness:
            return torch.cat([boxes, scores.amax(1, keepdim=True), scores], 1).transpose(1, 2)
        return torch.cat([boxes, scores], 1)


class ListDetector(YoloHead):
    """As torchvision's are: a list of pictures in, a list of dicts out, and classes from 1."""

    def forward(self, images):
        found = []
        for image in images:
            head = super().forward(image[None])[0, :, : ROWS * COLUMNS].T
            scores, labels = head[:, 4:].max(1)
            boxes, kept = torch.cat([head[:, :2] - CELL / 2, head[:, :2] + CELL / 2], 1), scores > 0.5
            found.append({"boxes": boxes[kept], "labels": labels[kept] + 1, "scores": scores[kept]})
        return found


def test_masks_judge_a_segmenter_and_its_answer_has_the_pictures_size():
    model = as_onnx(Inks(), 3, ROWS * CELL, COLUMNS * CELL)
    results = harness.compare(
        model, data=digit_scenes.save("set", 40, "masks"), normalize="unit", batch=1, **FP32, **QUICK
    )
    assert figure(results) == ("mean IoU", 1)
    assert "mean IoU" in results.report.read_text().partition("\n## ")[0]
    Image.open("set/images/0.png").resize((192, 144), Image.Resampling.NEAREST).save("large.png")
    mask = np.array(harness.predict(model, "large.png").predictions[0].mask)[1::3, 1::3]
    truth = np.array(Image.open("set/masks/0.png"))
    assert (mask == truth)[truth != 255].mean() > 0.99


@pytest.mark.parametrize(("form", "objectness"), [("yolo", False), ("coco", True)])
def test_boxes_judge_a_head_in_yolos_layout(form, objectness):
    model = as_onnx(YoloHead(objectness), 3, ROWS * CELL, COLUMNS * CELL)
    manifest = harness.export(model, data=digit_scenes.save("set", 40, form), normalize="unit", **FP32)
    assert figure(manifest) == ("mean average precision", 1)
    picture, _, boxes = next(digit_scenes.scenes(1))
    picture.resize((2 * picture.width, 3 * picture.height)).save("large.png")
    found = harness.predict(model, "large.png").predictions[0].boxes
    assert sorted((each.label, *map(round, each.box)) for each in found) == sorted(
        (NAMES[kind], *(np.array(corners) * [2, 3, 2, 3])) for kind, *corners in boxes
    )


def test_boxes_judge_a_detector_that_returns_a_list_of_dicts():
    manifest = harness.export(ListDetector(), data=digit_scenes.save("set", 40, "coco"), **PICTURES, **FP32)
    assert figure(manifest) == ("mean average precision", 1)


def test_a_file_that_moves_the_boxes_is_rejected_without_labels():
    Path(as_onnx(YoloHead(), 3, ROWS * CELL, COLUMNS * CELL)).rename("first.onnx")
    moved = YoloHead()
    moved.boxes[0] += 0.6 * CELL
    digit_scenes.save("set", 40, "yolo")
    results = harness.compare(
        "first.onnx",
        as_onnx(moved, 3, ROWS * CELL, COLUMNS * CELL),
        data="set",
        task="detect",
        columns="label=",
        normalize="unit",
        atol=1,
        batch=1,
        **QUICK,
    )
    assert "matched boxes is 0.00%" in results.variants[1].reason
    assert "set/images/" in results.report.read_text()


class Queries(YoloHead):
    """As DETR is. It moves the boxes of the cells that have ink, or of those that have none."""

    def __init__(self, found=0.0, empty=0.0):
        super().__init__()
        self.found, self.empty = found, empty

    def forward(self, x):
        ink = nn.functional.avg_pool2d(x, CELL).flatten(2).transpose(1, 2)
        boxes = self.boxes[:, : ROWS * COLUMNS].T / (CELL * torch.tensor([COLUMNS, ROWS] * 2))
        moved = torch.where(ink.sum(2, keepdim=True) > 0, self.found, self.empty)
        return nn.functional.pad(100 * ink - 8, (0, 1)), boxes + moved


def test_only_the_boxes_of_queries_that_find_something_have_to_agree():
    shifts = {"first": {}, "empty": {"empty": 0.002}, "found": {"found": 0.002}}
    files = [
        Path(
            as_onnx(Queries(**shift), 3, ROWS * CELL, COLUMNS * CELL, outputs=["logits", "pred_boxes"])
        ).rename(f"{name}.onnx")
        for name, shift in shifts.items()
    ]
    data = digit_scenes.save("set", 40, "coco")
    results = harness.compare(*files, data=data, normalize="unit", batch=1, **QUICK)
    assert [each.status for each in results.variants] == ["ok", "ok", "rejected"]
    assert figure(results, results.baseline) == ("mean average precision", 1)


def table(name, headings, *columns):
    rows = np.column_stack(columns)
    np.savetxt(name, rows, "%.7g", ",", header=headings, comments="")
    return name


@pytest.mark.parametrize(("ending", "width"), [("Softmax", 3), ("Sigmoid", 1), ("Identity", 1)])
def test_probabilities_are_taken_as_they_are(ending, width):
    x, weight = normal(200, 4), 3 * normal(width, 4)
    logits = x @ weight.T
    labels = logits.argmax(1) if width > 1 else logits[:, 0] > 0
    Net(4).add("Gemm", weight, transB=1).add(ending).save("net.onnx")
    manifest = harness.export("net.onnx", data=table("rows.csv", "a,b,c,d,label", x, labels), **FP32)
    assert figure(manifest) == ("accuracy", 1)
    both = torch.tensor(logits if width > 1 else np.hstack([0 * logits, logits]))
    found = harness.predict("net.onnx", table("moved.csv", "id,d,c,b,a", np.arange(200), x[:, ::-1]))
    np.testing.assert_allclose([each.probabilities for each in found.predictions], both.softmax(1), atol=1e-5)


def test_labels_that_allow_one_reading_give_the_task():
    x, weight = normal(200, 4), normal(3, 4)
    Net(4).add("Gemm", weight, transB=1).save("net.onnx")
    for labels, task, expected in [
        (x @ weight.T + 0.5, "regress", ("mean absolute error", 0.5)),
        ((x @ weight.T > 0).astype(int), "multi-label", ("F1", 1)),
    ]:
        np.savez("rows.npz", x=x, labels=labels)
        manifest = harness.export("net.onnx", data="rows.npz", **FP32)
        assert (manifest.signature.task.name, manifest.signature.task.origin) == (task, "the labels")
        assert figure(manifest) == expected


def test_two_outputs_that_could_each_be_the_logits_are_a_question():
    net = Net(4).linear(4, 8)
    features = net.last
    Path("net.onnx").write_bytes(net.linear(8, 3).model(features).SerializeToString())
    with pytest.raises(InputError, match=r"could each hold .* --output-kind"):
        harness.predict("net.onnx", "1,2,3,4")
    assert len(harness.predict("net.onnx", "1,2,3,4", classes="a,b,c").predictions[0].probabilities) == 3


def test_tune_keeps_to_the_tasks_figure():
    """Each query's scores share a large offset, which hides their noise from a rule on signal to noise."""
    x, queries = normal(1200, 256), np.repeat(np.arange(60), 20)
    x[:, :8] = 8 * normal(60, 8)[queries]
    Net(256).linear(256, 1024).linear(1024, 1024).linear(1024, 1).save("net.onnx")
    data = table("pairs.csv", ",".join([*map("f{}".format, range(256)), "qid"]), x, queries)
    options = {"data": data, "task": "rank", "columns": "group=qid,label=", "batch": 8, "threads": 1}
    results = harness.compare("net.onnx", variants=["ort-int8-qdq"], seconds=0.1, **options)
    stock = results.variant("ort-int8-qdq")
    assert (stock.status, stock.parity.sqnr_db > 20) == ("rejected", True)
    assert "order kept" in stock.reason
    harness.tune("net.onnx", seconds=4, **options)
    (tuned,) = Path("exports/net").glob("model.tuned*.onnx")
    best = [run_onnx(file, x)[0].reshape(60, 20).argmax(1) for file in ("net.onnx", tuned)]
    assert (best[0] == best[1]).mean() > 0.95


class Tones(nn.Module):
    """For each frame of 10 ms at 16 kHz: silence, then a letter for each of three pitches."""

    def __init__(self):
        super().__init__()
        angles = 2 * torch.pi * torch.tensor([500, 1000, 1500])[:, None] * torch.arange(160) / 16000
        self.register_buffer("waves", torch.cat([angles.sin(), angles.cos()])[:, None] / 80)

    def forward(self, audio):
        power = nn.functional.conv1d(audio[:, None], self.waves, stride=160).square()
        return nn.functional.pad(100 * (power[:, :3] + power[:, 3:]), (0, 0, 1, 0), value=5).transpose(1, 2)


def test_sound_at_any_rate_is_transcribed_and_timed_on_real_batches():
    Path("sounds").mkdir()
    random, texts = np.random.default_rng(0), {}
    for number in range(30):
        rate, suffix = [(8000, "wav"), (44100, "flac"), (16000, "WAV")][number % 3]
        text = "a" + "".join(random.choice(list("ab "), 2 + number // 3)) + "b"
        time = np.arange(rate // 20) / rate
        tones = [
            np.sin(2 * np.pi * 500 * ("ab ".index(letter) + 1) * time) * on
            for letter in text
            for on in (0.5, 0)
        ]
        soundfile.write(name := f"sounds/{number}.{suffix}", np.stack([np.concatenate(tones)] * 2, 1), rate)
        texts[name] = text
    Path("list.jsonl").write_text("\n".join(json.dumps({"audio": a, "text": t}) for a, t in texts.items()))
    options = {"task": "transcribe", "sample_rate": 16000, "classes": "<blank>,a,b,|", "name": "tones"}
    results = harness.compare(Tones(), data="list.jsonl", batch=[1, 8], **options, **FP32, **QUICK)
    assert figure(results) == ("word error rate", 0)
    assert "real batches" in results.report.read_text()
    found = harness.predict(Tones(), *texts, **options).predictions
    assert [each.text for each in found] == list(texts.values())


TEXT_MODULE = """
import torch
class Counter(torch.nn.Module):
    def __init__(self, words, good):
        super().__init__()
        self.table = torch.nn.Embedding(words, 2)
        self.table.weight.data[:] = torch.tensor([0.1, 0])
        self.table.weight.data[good, 1] = 1
    def forward(self, ids, mask):
        return (self.table(ids) * mask[..., None]).amax(1)
"""
WITHOUT_LIBRARIES = """
import sys
sys.modules.update(torch=None, transformers=None)
from harness.tasks.preprocessing.stored import load_preprocessing
feed, _ = load_preprocessing("exports/counter/preprocessing.json")(["Good film", "film"])
print({name: array.tolist() for name, array in feed.items()})
"""


def test_a_text_module_takes_a_hub_tokenizer_and_is_timed_at_several_lengths():
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "film"]
    transformers.BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained("words")
    Path("net.py").write_text(TEXT_MODULE)
    rows = [
        f"{'film ' * n}{word} é;{label}"
        for n in range(20)
        for word, label in (("good", "yes"), ("bad", "no"))
    ]
    Path("rows.csv").write_text("\n".join(["Review;Liked", *rows]), "cp1252")
    results = harness.compare(
        "net.py:Counter",
        model_args={"words": 7, "good": 5},
        processor="hf:words",
        data="rows.csv",
        columns="text=review,label=liked",
        encoding="cp1252",
        sequence_length="8,32",
        name="counter",
        batch=1,
        **FP32,
        **QUICK,
    )
    assert figure(results) == ("accuracy", 1)
    assert [each.sequence_length for each in results.recommendations] == [8, 32]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_LIBRARIES], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == str(
        {"ids": [[2, 5, 6, 3], [2, 6, 3, 0]], "mask": [[1, 1, 1, 1], [1, 1, 1, 0]]}
    )


def test_digits_in_dark_ink_on_white_are_read(digits_copy):
    for digit in range(10):
        page = Image.new("RGB", (240, 200), "white")
        ImageDraw.Draw(page).text((40 + 5 * digit, 20), str(digit), "navy", ImageFont.load_default(120))
        page.save(f"{digit}.png")
    found = harness.predict("forgecnn", *(f"{digit}.png" for digit in range(10))).predictions
    assert sum(each.index == digit for digit, each in enumerate(found)) >= 8
