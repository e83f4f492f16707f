"""Every command, on the command line and in Python, with small data and with ten times as much.

    python benchmarks/commands.py SCENES [forgecnn resnet]

SCENES has a folder of images for each class. In Python, the libraries are already imported, ResNet-50 is a
live module, and ForgeCNN's data is arrays. It works in a temporary folder.
"""

import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from overheads import command
from sklearn.datasets import load_digits

import harness
from harness.core.options import flag

RESNET, FEW_IMAGES = "microsoft/resnet-50", 40


def digits(copies):
    """The embedded digits, in noisy copies."""
    embedded = load_digits()
    values = np.tile(embedded.data, (copies, 1))
    values = (values + np.random.default_rng(0).integers(-1, 2, values.shape)).clip(0, 16)
    labels = np.tile(embedded.target, copies)
    np.savetxt("rows.csv", np.column_stack([values, labels]), "%d", ",")
    return len(labels), ("forgecnn", "rows.csv"), ("forgecnn", (values, labels)), {"batch": 32, "threads": 1}


def scenes(copies, folder):
    images = random.Random(0).sample(sorted(folder.glob("*/*.jpg")), FEW_IMAGES * copies)
    Path("images").mkdir()
    for image in images:
        Path("images", image.name).symlink_to(image)
    module = transformers.AutoModelForImageClassification.from_pretrained(RESNET)
    return len(images), (f"hf:{RESNET}", "images"), (module, "images"), {"batch": 1, "threads": 1}


def steps(model, data, cell, name):
    given = {"data": data, "name": name}
    if model == "forgecnn":
        yield "train", "train", [model], given
    yield "export", "export", [model], given
    yield "export again", "export", [model], given
    yield "inspect", "inspect", [model], given
    yield "predict", "predict", [model, data], {"name": name}
    yield "explain", "explain", [model], given | cell
    yield "compare", "compare", [model], given | cell | {"seconds": 3}
    yield "tune", "tune", [model], given | cell | {"seconds": 30}
    yield "report", "report", [f"reports/{name}/results.json"], {}


def on_the_command_line(name, arguments, options):
    seconds, peak = command(
        name, *arguments, *(word for key in options for word in (flag(key), options[key]))
    )
    return f"{seconds:.1f} s, {peak / 1e9:.1f} GB"


def in_python(name, arguments, options):
    start = time.perf_counter()
    getattr(harness, name)(*arguments, **options)
    return f"{time.perf_counter() - start:.1f} s"


def main(folder, *models):
    folder = Path(folder).resolve()
    print(f"--help: {command('--help')[0]:.2f} s")
    for model in models or ("forgecnn", "resnet"):
        columns = {}
        for copies in (1, 10):
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                count, *sources, cell = digits(copies) if model == "forgecnn" else scenes(copies, folder)
                for way, source in zip((on_the_command_line, in_python), sources, strict=True):
                    heading = f"{count:,} samples, {way.__name__.replace('_', ' ')}"
                    columns[heading] = {
                        label: way(*call) for label, *call in steps(*source, cell, way.__name__)
                    }
                    print(heading, columns[heading], file=sys.stderr, flush=True)
        print(pd.DataFrame(columns).rename_axis(model).to_markdown(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
