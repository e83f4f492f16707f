"""The docs' examples run, and their links and options are real."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import cli, mlp, normal

from harness.core.options import PYTHON_ONLY, Options, flag

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NET = """
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in file.read_text().lower(), anchor


def test_the_reference_names_every_option():
    named = set(re.findall(r"`(--[a-z-]+)`", (ROOT / "docs/reference.md").read_text()))
    assert named - {"--help", "--json"} == {
        flag(name) for name in Options.model_fields if name not in PYTHON_ONLY
    }


@pytest.mark.slow
@pytest.mark.parametrize("page", ["your-model.md", "tuning.md", "ci-gate.md", "sweeps.md"])
def test_the_examples_run(page):
    Path("net.py").write_text(NET)
    torch.save({"0.weight": torch.eye(2, 3)[..., None, None], "0.bias": torch.zeros(2)}, "best.pt")
    for index in range(40):
        Path("val_images", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        colour = (9, 200 + index, 0) if index % 2 else (200 + index, 9, 0)
        Image.new("RGB", (9, 9), colour).save(f"val_images/{'ab'[index % 2]}/{index}.png")
    mlp().save("old.onnx")
    mlp().save("new.onnx")
    np.savez("samples.npz", x=normal(4000, 16))
    Path("plan.toml").write_text("".join(blocks(page, "toml")))
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line)[3:]
        done = cli(*words, *["--seconds", "3"] * (words[0] != "sweep" and "--seconds" not in words))
        assert done.returncode == 0, done.stderr
    for code in blocks(page, "python"):
        exec(code, {})
    assert list(Path("reports").rglob("report.md"))
