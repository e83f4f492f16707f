"""The accuracy of the built-in models, and of their INT8 files.

    python benchmarks/training.py DATA [MODEL ...]

DATA holds optdigits/optdigits.tra, optdigits/optdigits.tes and scenes/. Exports go to the current folder.
"""

import sys
from pathlib import Path

import pandas as pd

import harness


def runs(data):
    digits = {"data": data / "optdigits/optdigits.tra", "test_data": data / "optdigits/optdigits.tes"}
    for model in ("forgecnn", "forgecnn-gap"):
        yield from ((model, digits | {"seed": seed, "name": f"{model}-{seed}"}) for seed in range(3))
    yield "scenecnn", {"data": data / "scenes"}


def accuracies(model, options):
    variants = harness.export(model, **options).variants
    found = {
        v.name: f"{v.accuracy:.2%}" + f" ({v.status})" * (v.status != "ok") for v in variants if v.accuracy
    }
    shown = ("torch-eager", "torch-int8", "ort-int8-static", "ort-int8-qdq")
    return {"model": model, "seed": options.get("seed", 0)} | {name: found.get(name) for name in shown}


if __name__ == "__main__":
    rows = [accuracies(*run) for run in runs(Path(sys.argv[1])) if run[0] in (sys.argv[2:] or run)]
    print(pd.DataFrame(rows).to_markdown(index=False))
