import argparse
import json
import random
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch import nn

from harness import InputError
from harness.runtimes.torch.loading.weights import load_weights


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
        lambda state: {
            "net": state,
            "args": argparse.Namespace(out=Path("runs"), device=torch.device("cpu")),
        },
        lambda state: {"weights": state, "best": np.float64(0.9), "history": np.ones(3), "seen": {1, 2}},
        lambda state: {
            "model": state,
            "rng": [random.getstate(), np.random.get_state(), torch.get_rng_state()],
        },
        lambda state: {"model": state, "rng": np.random.default_rng(0), "saved": datetime.now()},
        lambda state: {"model": state, "log": pd.DataFrame({"loss": [1.0]}), "by_class": defaultdict(list)},
        lambda state: {"state_dict": prefixed("net.")(state) | {"criterion.weight": torch.ones(3)}},
        lambda state: {"model": state, "ema": dict(state)},
    ],
)
@pytest.mark.parametrize("settings", [{}, {"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
def test_wrapped_checkpoints_load(wrap, settings):
    saved, loaded = network(), network()
    torch.save(wrap(saved.state_dict()), "w.pth", **settings)
    load_weights(loaded, Path("w.pth"))
    assert torch.equal(loaded[0].weight, saved[0].weight)


def test_safetensors_with_tied_weights_load():
    saved, loaded = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2))
    for model in (saved, loaded):
        model[1].weight = model[0].weight
    safetensors.torch.save_model(saved, "w.safetensors")
    load_weights(loaded, Path("w.safetensors"))
    assert torch.equal(loaded[1].weight, saved[0].weight)


@pytest.mark.parametrize(
    ("wrap", "keys"),
    [
        (lambda plain, ema: {"model": plain, "model_ema": prefixed("module.")(ema)}, ("model", "model_ema")),
        (lambda plain, ema: {"state_dict": prefixed("net.")(plain) | prefixed("ema.")(ema)}, ("net", "ema")),
        (lambda plain, ema: plain | prefixed("ema.")(ema), (".", "ema")),
    ],
)
def test_a_checkpoint_with_two_sets_of_weights_asks_which(wrap, keys):
    saved, loaded = (network(), network()), network()
    torch.save(wrap(*(each.state_dict() for each in saved)), "w.pth")
    with pytest.raises(InputError, match=f"several sets of weights.*{keys[1]}.*--weights-key"):
        load_weights(loaded, Path("w.pth"))
    for key, model in zip(keys, saved, strict=True):
        load_weights(loaded, Path("w.pth"), key)
        assert torch.equal(loaded[0].weight, model[0].weight)
    with pytest.raises(InputError, match="no weights under 'teacher'"):
        load_weights(loaded, Path("w.pth"), "teacher")


@pytest.mark.parametrize(
    ("suffix", "save"), [("safetensors", safetensors.torch.save_file), ("bin", torch.save)]
)
def test_shards_load_by_their_index_and_a_missing_one_is_named(suffix, save):
    state, loaded = network().state_dict(), network()
    shards = {key: f"part-{key[0]}.{suffix}" for key in state}
    for shard in set(shards.values()):
        save({key: value for key, value in state.items() if shards[key] == shard}, shard)
    (index := Path(f"model.{suffix}.index.json")).write_text(json.dumps({"weight_map": shards}))
    load_weights(loaded, index)
    assert torch.equal(loaded[0].weight, state["0.weight"])
    Path(f"part-1.{suffix}").unlink()
    with pytest.raises(InputError, match=f"part-1.{suffix} does not exist"):
        load_weights(loaded, index)


class KeepsSettings(nn.Linear):
    settings = None

    def get_extra_state(self):
        return self.settings

    def set_extra_state(self, state):
        self.settings = state


def test_extra_state_is_loaded_or_else_its_object_is_named():
    saved, loaded = KeepsSettings(2, 2), KeepsSettings(2, 2)
    saved.settings = {"temperature": 2.5, "names": ["a", "b"]}
    torch.save(saved.state_dict(), "w.pt")
    load_weights(loaded, Path("w.pt"))
    assert loaded.settings == saved.settings
    saved.settings = argparse.Namespace(temperature=2.5)
    torch.save(saved.state_dict(), "w.pt")
    with pytest.raises(InputError, match=r"argparse\.Namespace in _extra_state"):
        load_weights(loaded, Path("w.pt"))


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


class Evaluates:
    def __reduce__(self):
        return eval, ("open('ran', 'w')",)


@pytest.mark.parametrize(
    "content",
    [
        LeavesAMark(),
        network(),
        {"args": argparse.Namespace()},
        {"model": network().state_dict(), "hook": Evaluates()},
    ],
)
def test_a_checkpoint_that_needs_unpickling_is_refused_unrun(content):
    torch.save(content, "w.pt")
    with pytest.raises(InputError, match=r"torch.save\(model.state_dict\(\)"):
        load_weights(network(), Path("w.pt"))
    assert not Path("ran").exists()


class MadeWithAMark:
    def __init__(self, *_):
        Path("ran").touch()

    __setstate__ = __init__

    def __reduce__(self):
        return MadeWithAMark, (), {"any": "state"}


def test_an_object_beside_the_weights_is_passed_over_unrun():
    torch.save({"model": network().state_dict(), "callback": MadeWithAMark()}, "w.pt")
    Path("ran").unlink()
    load_weights(network(), Path("w.pt"))
    assert not Path("ran").exists()


def test_a_cut_off_or_newer_checkpoint_is_named():
    torch.save({"harness_format": 99, "state_dict": network().state_dict()}, "w.pt")
    with pytest.raises(InputError, match="has format 99"):
        load_weights(network(), Path("w.pt"))
    Path("w.pt").write_bytes(Path("w.pt").read_bytes()[:500])
    with pytest.raises(InputError, match=r"w\.pt is cut off"):
        load_weights(network(), Path("w.pt"))
