"""A checkpoint in several files, which an index such as model.safetensors.index.json lists."""

import json
from pathlib import Path

from harness.core import InputError, limits
from harness.core.storage import check_input_file, read_text


def is_index(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def shard_files(index: Path) -> list[Path]:
    check_input_file(index, limits.RECORD_BYTES)
    try:
        names = sorted({Path(name) for name in json.loads(read_text(index))["weight_map"].values()})
    except json.JSONDecodeError as error:
        raise InputError(f"{index} is not valid JSON: {error}") from None
    except LookupError, TypeError, AttributeError:
        raise InputError(f"{index} is not an index of shards: it has no weight_map of file names") from None
    for name in names:
        if name.is_absolute() or ".." in name.parts:
            raise InputError(f"{index} names a shard outside its folder: {name}")
        check_input_file(index.parent / name, limits.MODEL_BYTES)
    return [index.parent / name for name in names]
