"""Reads a sweep's TOML plan. A mistake is refused here, before any work, with its key."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.commands.keywords import COMMAND_OPTIONS, parse_options
from harness.core import InputError, limits, nearest
from harness.core.options import PATHS, PYTHON_ONLY, Options, folder_name
from harness.core.storage import check_input_file, read_text
from harness.inputs.sources.resolve import resolve
from harness.runtimes.registry import find_variant
from harness.runtimes.torch.loading.by_name import HUB_PREFIX

OPTION_KEYS = [key for key in COMMAND_OPTIONS["compare"] if key not in (*PYTHON_ONLY, "exports", "reports")]


@dataclass(frozen=True)
class Entry:
    """One model of a plan. Its paths are absolute."""

    name: str
    label: str
    model: str
    options: dict[str, Any]
    extra_files: list[Path]


@dataclass(frozen=True)
class Plan:
    name: str
    entries: list[Entry]
    prices: dict[str, float]  # per hour, by a part of the CPU's name


def _keys(table: Any, allowed: list[str], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table of keys")
    fields = {key.lower().replace("-", "_"): value for key, value in table.items()}
    for key in fields.keys() - allowed:
        raise InputError(f"{where}: unknown key {key!r}; {nearest(key, allowed)}")
    return fields


def _existing(folder: Path, value: Any, key: str) -> Path:
    path = folder / Path(str(value)).expanduser()
    if not isinstance(value, str) or not path.exists():
        raise InputError(f"{key}: {path} does not exist")
    return path


def _anchored(model: str, folder: Path) -> str:
    """The model, with any path in it taken from the plan's folder."""
    prefix = HUB_PREFIX if model.startswith(HUB_PREFIX) else ""
    place, _, attribute = model.rpartition(":")
    if not prefix and place.endswith(".py"):
        return f"{folder / Path(place).expanduser()}:{attribute}"
    path = folder / Path(model.removeprefix(prefix)).expanduser()
    is_path = path.is_dir() if prefix else bool(path.suffix) and ":" not in model
    return f"{prefix}{path}" if is_path else model


def _checked(fields: dict[str, Any]) -> Options:
    options = parse_options("compare", fields, spell=str)
    try:
        for name in options.variants or ():
            find_variant(name)
    except InputError as error:
        raise InputError(f"variants: {error}") from None
    return options


def _entry(fields: dict[str, Any], folder: Path) -> Entry:
    label, files = fields.pop("model", None), fields.pop("files", [])
    if not isinstance(label, str):
        raise InputError("model: each entry needs one, as a string")
    fields |= {key: str(_existing(folder, fields[key], key)) for key in PATHS if key in fields}
    if isinstance(fields.get("processor"), str):
        fields["processor"] = _anchored(fields["processor"], folder)
    options, model = _checked(fields), _anchored(label, folder)
    try:
        name = resolve(model, options, folder).name
    except InputError as error:
        raise InputError(f"model: {error}") from None
    listed = files if isinstance(files, list) else [files]
    extra_files = [_existing(folder, file, "files") for file in listed]
    return Entry(name, fields.pop("name", label), model, fields, extra_files)


def read_plan(path: Path) -> Plan:
    check_input_file(path, limits.PLAN_BYTES)
    try:
        shared = _keys(tomllib.loads(read_text(path)), ["models", "prices", *OPTION_KEYS], str(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    models, prices, name = shared.pop("models", None), shared.pop("prices", {}), shared.pop("name", path.stem)
    if not isinstance(models, list) or not models:
        raise InputError(f"{path}: models: give each model under a line [[models]]")
    prices = prices if isinstance(prices, dict) else {"": None}
    for key, price in prices.items():
        if isinstance(price, bool) or not isinstance(price, int | float) or not 0 <= price < float("inf"):
            message = f'{path}: prices {key}: write a price per hour, as in "EPYC" = 0.09 under [prices]'
            raise InputError(message)
    entries: list[Entry] = []
    for number, table in enumerate(models, 1):
        where = f"{path}, models entry {number}"
        fields = shared | _keys(table, ["model", "files", *OPTION_KEYS], where)
        try:
            entry = _entry(fields, path.resolve().parent)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if entry.name in (earlier.name for earlier in entries):
            raise InputError(f"{where}: name: {entry.name!r} is taken; give this entry a name of its own")
        entries.append(entry)
    return Plan(folder_name(str(name)), entries, prices)
