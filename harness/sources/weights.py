"""Loads --weights into a module, without running any code from the file."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from harness.errors import InputError, describe
from harness.records.formats import refuse_newer_format
from harness.wording import some

NESTS = ("state_dict", "model_state_dict", "model", "model_state", "net", "module")
WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
KEYS_SHOWN = 8


def load_weights(module: torch.nn.Module, path: Path) -> None:
    own = module.state_dict()
    state = _state_dict(_read(path), path)
    if not state.keys() <= own.keys():
        own_names = {WRAPPER_PREFIXES.sub("", key): key for key in own}
        state = {WRAPPER_PREFIXES.sub("", key): value for key, value in state.items()}
        if not state.keys() & own_names.keys():  # Lightning keeps the network in an attribute
            state = {key.removeprefix("model."): value for key, value in state.items()}
        state = {own_names.get(key, key): value for key, value in state.items()}
    # safetensors stores tied weights once, and old checkpoints lack batch norm's counter.
    filled = {own[key].data_ptr() for key in state.keys() & own.keys()}
    problems = {
        "missing keys": [
            key
            for key, value in own.items()
            if key not in state and value.data_ptr() not in filled and not key.endswith("num_batches_tracked")
        ],
        "extra keys": [key for key in state if key not in own],
        "wrong shapes": [
            f"{key} {tuple(value.shape)} for {tuple(own[key].shape)}"
            for key, value in state.items()
            if key in own and not torch.nn.parameter.is_lazy(own[key]) and value.shape != own[key].shape
        ],
        "NaN values in": [key for key, value in state.items() if value.isnan().any()],
    }
    if listed := [f"{what}: {some(keys, KEYS_SHOWN)}" for what, keys in problems.items() if keys]:
        raise InputError(f"{path} does not fit the model; {'; '.join(listed)}")
    module.load_state_dict(state, strict=False)


def _read(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise InputError(
                f"{path} needs arbitrary unpickling ({needed[1]}), which could run code. "
                "Save the weights alone: torch.save(model.state_dict(), FILE)"
            ) from None
        cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({describe(error, 120)})"
        raise InputError(f"{path} is cut off, damaged or not a checkpoint{cause}") from None


def _state_dict(saved: Any, path: Path) -> dict[str, torch.Tensor]:
    if isinstance(saved, Mapping):
        refuse_newer_format({"format": saved.get("harness_format")}, path)
        for nest in NESTS:
            if isinstance(saved.get(nest), Mapping):
                return _state_dict(saved[nest], path)
        if tensors := {str(key): value for key, value in saved.items() if isinstance(value, torch.Tensor)}:
            return tensors
    raise InputError(f"{path} holds no state dict, at its top or under {', '.join(NESTS)}")
