"""Each unlike model, as a new user would run it."""

import json

import numpy as np
import pytest
import zoo
from support import cli

pytestmark = pytest.mark.slow
IN_CI = ("Encoder", "Recurrent", "Depthwise", "Detector", "UNet")
NAMES = [name for name, value in vars(zoo).items() if isinstance(value, type)]


@pytest.mark.parametrize(
    "name", [name if name in IN_CI else pytest.param(name, marks=pytest.mark.further) for name in NAMES]
)
def test_it_is_tuned_and_compared_with_no_more_than_its_data(name):
    np.savez("data.npz", **getattr(zoo, name).data())
    cell = ["--batch", 8, "--threads", 1]
    tuned = cli("tune", f"{zoo.__file__}:{name}", "--data", "data.npz", *cell, "--seconds", 12, "--json")
    assert tuned.returncode == 0, tuned.stderr
    assert [trial for trial in json.loads(tuned.stdout)["files"][0]["trials"] if trial["error"]] == []
    done = cli("compare", f"{zoo.__file__}:{name}", *cell, "--seconds", 0.2, "--json")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    variants = {variant["name"]: variant for variant in results["variants"]}
    print(name, [(key, variant["reason"]) for key, variant in variants.items() if variant["reason"]])
    assert [variants[key]["status"] for key in ("torchscript", "ort-fp32", "ort-tuned")] == ["ok"] * 3
    assert "failed" not in {variant["status"] for key, variant in variants.items() if key.startswith("ort-")}
    assert results["inspection"]["parameters"] == sum(p.numel() for p in getattr(zoo, name)().parameters())
    assert results["explanation"]["layers"]
