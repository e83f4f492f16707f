"""Finds the weights in a checkpoint that fit a module, and loads them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.core import InputError, describe, nearest, some
from harness.core.formats import refuse_newer_format
from harness.runtimes.torch.loading.checkpoint import SAVE_THE_WEIGHTS, Unread, read_checkpoint

WRAPPER_PREFIXES = re.compile(r"^(module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
EXTRA_STATE = "_extra_state"
TOP = "."  # the name of the keys that lie at the top of a checkpoint, with no prefix
DEEPEST_ENTRY = 4
KEYS_SHOWN = 8

State = dict[str, Any]


@dataclass(frozen=True)
class WeightSet:
    """The keys of one mapping in a checkpoint that share a prefix, under the module's own names."""

    name: str
    state: State


def load_weights(module: torch.nn.Module, path: Path, key: str | None = None) -> None:
    saved, own = read_checkpoint(path), module.state_dict()
    if isinstance(saved, Mapping):
        refuse_newer_format({"format": saved.get("harness_format")}, path)
    entries = [entry for place, state in _mappings(saved) for entry in _entries(place, state, own)]
    if not entries:
        message = f"{path} holds no state dict, and other objects are never loaded. {SAVE_THE_WEIGHTS}"
        raise InputError(message)
    state = _choose(entries, own, path, key).state
    if problems := _misfits(state, own) + _spoiled(state):
        raise InputError(f"{path} does not fit the model; {'; '.join(problems)}")
    try:
        module.load_state_dict(state, strict=False)
    except Exception as error:  # the module's own set_extra_state runs here
        raise InputError(f"{path} does not fit the model: {describe(error)}") from None


def _mappings(saved: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], State]]:
    """Each mapping that holds tensors, with the keys that lead to it."""
    saved = saved.entries if isinstance(saved, Unread) else saved  # a subclass of dict
    if isinstance(saved, list | tuple) and len(saved) <= KEYS_SHOWN:
        saved = dict(enumerate(saved))
    if not isinstance(saved, Mapping) or len(place) > DEEPEST_ENTRY:
        return
    items = {str(key): value for key, value in saved.items()}
    state = {key: x for key, x in items.items() if torch.is_tensor(x) or key.endswith(EXTRA_STATE)}
    if state:
        yield place, state
    for key, value in items.items():
        if key not in state:
            yield from _mappings(value, (*place, key))


def _entries(place: tuple[str, ...], state: State, own: State) -> Iterator[WeightSet]:
    """The whole mapping, and its keys under each prefix that leads to most of the module's."""
    own_names = {WRAPPER_PREFIXES.sub("", key): key for key in own}

    def own_name(key: str) -> str:
        return key if key in own else own_names.get(WRAPPER_PREFIXES.sub("", key), key)

    splits = ((key[: dot.end()], key[dot.end() :]) for key in state for dot in re.finditer(r"\.", key))
    hits = Counter(prefix for prefix, rest in splits if rest in own_names)
    prefixes = [prefix for prefix, count in hits.items() if 2 * count >= len(own)]
    whole = {own_name(key): value for key, value in state.items()}
    if whole.keys() <= own.keys() and len(whole) == len(state):
        yield WeightSet(".".join(place) or TOP, whole)
        return
    others = tuple(prefix for prefix in prefixes if not any(key.startswith(prefix) for key in own))
    rest = {key: value for key, value in state.items() if not key.startswith(others)}
    if rest:
        yield WeightSet(".".join(place) or TOP, {own_name(key): value for key, value in rest.items()})
    for prefix in prefixes:
        part = {own_name(key[len(prefix) :]): value for key, value in state.items() if key.startswith(prefix)}
        yield WeightSet(".".join((*place, prefix.removesuffix("."))), part)


def _choose(entries: list[WeightSet], own: State, path: Path, key: str | None) -> WeightSet:
    """The one that fits, or else the nearest, for its error."""
    if key is not None:
        entries = _named(entries, own, key, path)
    fitting = [entry for entry in entries if not _misfits(entry.state, own, allow_extra=True)]
    if any(not _same(entry.state, fitting[0].state, own) for entry in fitting[1:]):
        names = some([entry.name for entry in fitting], KEYS_SHOWN)
        message = f"{path} holds several sets of weights that fit: {names}. Choose one with --weights-key"
        raise InputError(message)
    return max(fitting or entries, key=lambda each: (len(each.state.keys() & own.keys()), -len(each.state)))


def _named(entries: list[WeightSet], own: State, key: str, path: Path) -> list[WeightSet]:
    """By its whole name, or else by a part of it, such as `ema` for `state_dict.ema.module`."""
    named = [entry for entry in entries if entry.name == key and entry.state.keys() & own.keys()]
    named = named or [entry for entry in entries if f".{key.strip('.')}." in f".{entry.name}."]
    if not named:
        known = [entry.name for entry in entries]
        raise InputError(f"--weights-key: {path} has no weights under {key!r}; {nearest(key, known)}")
    return named


def _same(first: State, second: State, own: State) -> bool:
    shared = first.keys() & second.keys() & own.keys()
    return all(torch.equal(first[key], second[key]) for key in shared if torch.is_tensor(first[key]))


def _listed(problems: dict[str, list[str]]) -> list[str]:
    return [f"{what}: {some(keys, KEYS_SHOWN)}" for what, keys in problems.items() if keys]


def _misfits(state: State, own: State, allow_extra: bool = False) -> list[str]:
    plain = {
        key: value for key, value in own.items() if torch.is_tensor(value) and not key.endswith(EXTRA_STATE)
    }
    tensors = {key: value for key, value in plain.items() if not torch.nn.parameter.is_lazy(value)}
    # safetensors stores tied weights once, and old checkpoints lack batch norm's counter.
    filled = {tensors[key].data_ptr() for key in state.keys() & tensors.keys()}
    spare = {key for key, x in tensors.items() if x.data_ptr() in filled or "num_batches_tracked" in key}
    missing = [key for key in own if key not in state and key not in spare]
    extra = [key for key in state if key not in own and not allow_extra]
    shapes = [(key, tuple(state[key].shape), tuple(tensors[key].shape)) for key in state if key in tensors]
    wrong = [f"{key} {found} for {wanted}" for key, found, wanted in shapes if found != wanted]
    return _listed({"missing keys": missing, "extra keys": extra, "wrong shapes": wrong})


def _spoiled(state: State) -> list[str]:
    leaves = [(key, leaf) for key, value in state.items() for leaf in tree_leaves(value)]
    with_nan = [key for key, leaf in leaves if torch.is_tensor(leaf) and leaf.isnan().any()]
    unread = [f"{leaf.origin} in {key}" for key, leaf in leaves if isinstance(leaf, Unread)]
    objects = "objects that are never loaded, where tensors or plain values would be"
    return _listed({"NaN values in": with_nan, objects: unread})
