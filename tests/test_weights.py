import argparse
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from harness import InputError
from harness.sources.weights import load_weights


def network():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))


def prefixed(prefix):
    return lambda state: {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        dict,
        prefixed("module."),
        prefixed("_orig_mod.module."),
        lambda state: {"epoch": 3, "state_dict": prefixed("model.")(state)},
        lambda state: {"model": prefixed("_orig_mod.")(state), "optimizer": {}},
    ],
)
def test_wrapped_checkpoints_load(wrap):
    saved, loaded = network(), network()
    torch.save(wrap(saved.state_dict()), "w.pth")
    load_weights(loaded, Path("w.pth"))
    assert torch.equal(loaded[0].weight, saved[0].weight)


def test_safetensors_with_tied_weights_load():
    saved, loaded = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2))
    for model in (saved, loaded):
        model[1].weight = model[0].weight
    safetensors.torch.save_model(saved, "w.safetensors")
    load_weights(loaded, Path("w.safetensors"))
    assert torch.equal(loaded[1].weight, saved[0].weight)


def test_missing_extra_and_misshapen_keys_are_listed():
    state = network().state_dict() | {"other": torch.ones(1), "1.bias": torch.ones(9)}
    del state["0.bias"]
    torch.save(state, "w.pt")
    with pytest.raises(
        InputError, match=r"missing keys: 0.bias; extra keys: other; wrong shapes: 1.bias \(9,\)"
    ):
        load_weights(network(), Path("w.pt"))


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("content", [LeavesAMark(), network(), {"args": argparse.Namespace()}])
def test_a_checkpoint_that_needs_unpickling_is_refused_unrun(content):
    torch.save(content, "w.pt")
    with pytest.raises(InputError, match=r"torch.save\(model.state_dict\(\)"):
        load_weights(network(), Path("w.pt"))
    assert not Path("ran").exists()


def test_a_cut_off_or_newer_checkpoint_is_named():
    torch.save({"harness_format": 99, "state_dict": network().state_dict()}, "w.pt")
    with pytest.raises(InputError, match="has format 99"):
        load_weights(network(), Path("w.pt"))
    Path("w.pt").write_bytes(Path("w.pt").read_bytes()[:500])
    with pytest.raises(InputError, match=r"w\.pt is cut off"):
        load_weights(network(), Path("w.pt"))
