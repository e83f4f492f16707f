"""Whether each reader streams: the time and peak memory of `export`, with ten times the samples.

    python benchmarks/readers.py [FORM ...]

The models are tiny ONNX files, so that nothing hides the reader. It makes its data in a temporary folder.
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
import torch
from overheads import command
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn

TOKENIZER, GOOD = "hf:sentence-transformers/all-MiniLM-L6-v2", 2204  # and its token for that word
ROWS, FILES, SIDE, CELL = 20_000, 1_000, 128, 16
PICTURES = ["--normalize", "unit"]


class Detector(nn.Module):
    """A box for each cell of a grid, scored by its red and its green."""

    def forward(self, x):
        scores = nn.functional.avg_pool2d(x[:, :2], CELL).flatten(2)
        centres = torch.arange(CELL / 2, SIDE, CELL)
        boxes = nn.functional.pad(torch.cartesian_prod(centres, centres), (0, 2), value=CELL).T
        return torch.cat([boxes.expand(x.shape[0], -1, -1), scores], 1)


class Mean(nn.Module):
    def forward(self, x):
        return x.mean(1)


class Frames(nn.Conv1d):
    def forward(self, x):
        return super().forward(x[:, None]).transpose(1, 2)


def onnx_file(module, sample, has_length=False):
    axes = {"x": {0: "batch", 1: "length"} if has_length else {0: "batch"}}
    torch.onnx.export(
        module.eval(), (sample,), "net.onnx", input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    return "net.onnx"


def picture_model(module):
    return onnx_file(module, torch.zeros(2, 3, SIDE, SIDE))


def with_weights(layer, weight, bias):
    layer.weight.data[:], layer.bias.data[:] = torch.as_tensor(weight), torch.as_tensor(bias)
    return layer


def texts(suffix, scale):
    random, words = np.random.default_rng(0), __doc__.split()
    rows = [
        {"text": " ".join([*random.choice(words, 40), ["bad", "good"][number % 2]]), "label": number % 2}
        for number in range(scale * ROWS)
    ]
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    elif suffix == "jsonl":
        Path("data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    else:
        lines = [["text", "label"], *([f'"{row["text"]}"', str(row["label"])] for row in rows)]
        Path(f"data.{suffix}").write_text("\n".join(map({"csv": ",", "tsv": "\t"}[suffix].join, lines)))
    table = torch.tensor([[1.0, 0]]).repeat(30522, 1)
    table[GOOD, 1] = 1000
    model = onnx_file(
        nn.Sequential(nn.Embedding.from_pretrained(table), Mean()), torch.zeros(2, 8).long(), True
    )
    return [model, "--data", f"data.{suffix}", "--processor", TOKENIZER]


def features(scale):
    values = np.random.default_rng(0).normal(size=(64, scale * ROWS))
    columns = {f"f{number}": column for number, column in enumerate(values)}
    pq.write_table(pa.table(columns | {"label": (values[0] > 0).astype(int)}), "data.parquet")
    layer = with_weights(nn.Linear(64, 2), torch.eye(2, 64).flip(0), 0)
    return [onnx_file(layer, torch.zeros(2, 64)), "--data", "data.parquet"]


def sounds(suffix, scale):
    Path("data").mkdir()
    for number in range(scale * FILES):
        wave = np.random.default_rng(number).uniform(-0.1, 0.1, 22050 + 20 * (number % FILES))
        soundfile.write(f"data/{number}.{suffix}", wave, 22050)
        Path(f"data/{number}.txt").write_text("a")
    model = onnx_file(with_weights(Frames(1, 4, 320, 320), 0.01, [0, 9, 0, 0]), torch.zeros(2, 16000), True)
    options = ["--task", "transcribe", "--sample-rate", 16000, "--classes", "<blank>,a,b,|"]
    return [model, "--data", "data", *options]


def photographs(scale, folder_of=lambda _: "data/images"):
    """Parts of two real ones, 480 by 320. Yields each one's number."""
    wholes = [Image.fromarray(each) for each in load_sample_images().images]
    for number in range(scale * FILES):
        top, left = divmod(number // 2, 100)
        Path(folder_of(number)).mkdir(parents=True, exist_ok=True)
        wholes[number % 2].crop((left, top, left + 480, top + 320)).save(f"{folder_of(number)}/{number}.jpg")
        yield number


def split_folders(scale):
    list(photographs(scale, lambda number: f"data/{'train' if number % 5 else 'val'}/{'ab'[number % 2]}"))
    brightness = torch.tensor([1, -1])[:, None, None, None] / (3 * SIDE**2)  # the first is the brighter
    module = nn.Sequential(with_weights(nn.Conv2d(3, 2, SIDE), brightness, [0, 0.9]), nn.Flatten())
    return [picture_model(module), "--data", "data", *PICTURES]


def masks(scale):
    Path("data/masks").mkdir(parents=True)
    for number in photographs(scale):
        is_red = np.array(Image.open(f"data/images/{number}.jpg"))[..., 0] > 127
        Image.fromarray(is_red.astype(np.uint8)).save(f"data/masks/{number}.png")
    red = torch.tensor([[0, 0, 0], [1, 0, 0]])[..., None, None]
    return [picture_model(with_weights(nn.Conv2d(3, 2, 1), red, [0.5, 0])), "--data", "data", *PICTURES]


def yolo(scale):
    Path("data/labels").mkdir(parents=True)
    Path("data/classes.txt").write_text("a\nb")
    for number in photographs(scale):
        Path(f"data/labels/{number}.txt").write_text(
            "\n".join(f"{n % 2} {(n + 0.5) / 8} 0.0625 0.125 0.125" for n in range(7))
        )
    return [picture_model(Detector()), "--data", "data", *PICTURES]


def coco(scale):
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in photographs(scale)]
    outline = [[float(each) for each in range(60)]]
    boxes = [
        {
            "image_id": image["id"],
            "category_id": 1 + n % 2,
            "bbox": [60 * n, 0, 60, 40],
            "segmentation": outline,
        }
        for image in images
        for n in range(7)
    ]
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    Path("data/boxes.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    return [picture_model(Detector()), "--data", "data/boxes.json", *PICTURES]


FORMS = {
    **{suffix: partial(texts, suffix) for suffix in ("csv", "tsv", "jsonl", "parquet")},
    **{suffix: partial(sounds, suffix) for suffix in ("wav", "flac")},
    **{make.__name__: make for make in (features, split_folders, masks, yolo, coco)},
}


def measure(make, scale):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        arguments = ["export", *make(scale), "--variants", "ort-fp32"]
        return *command(*arguments), command(*arguments)[0]


if __name__ == "__main__":
    print("| form | time | ten times the samples | a repeat of that | peak memory | ten times the samples |")
    print("|---|---:|---:|---:|---:|---:|")
    for form in sys.argv[1:] or FORMS:
        (seconds, peak, _), (longer, larger, again) = (measure(FORMS[form], scale) for scale in (1, 10))
        times = f"{seconds:.1f} s | {longer:.1f} s | {again:.1f} s"
        print(f"| {form} | {times} | {peak / 1e6:.0f} MB | {larger / peak - 1:+.0%} |", flush=True)
