"""Data handed over in Python: arrays, tensors, a Dataset or a DataLoader."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from harness.core import Array, InputError
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.spools import spool_arrays

DATASET_BATCH = 32


def _array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _flattened(parts: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    """What lies in an inner dict is named `outer.inner`."""
    for name, value in parts.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _array(value)


def named_arrays(batch: Any, model: ModelInputs) -> dict[str, Array]:
    """From an array, a mapping, or a tuple of the inputs with the labels after them."""
    if isinstance(batch, Mapping):
        return dict(_flattened(batch))
    if not isinstance(batch, tuple | list) or not batch or np.isscalar(batch[0]):
        return {"": _array(batch)}
    is_list_of_arrays = isinstance(batch[0], list) and batch[0] and hasattr(batch[0][0], "shape")
    if len(batch) == 2 and (isinstance(batch[0], Mapping | tuple) or is_list_of_arrays):
        return named_arrays(batch[0], model) | {"labels": _array(batch[1])}
    names = [spec.name for spec in model.inputs if spec.required] or [model.only_input("the data").name]
    if len(batch) not in (len(names), len(names) + 1):
        message = f"the data has {len(batch)} parts, but the model takes {', '.join(names)}, then labels"
        raise InputError(message)
    return dict(zip([*names, "labels"], map(_array, batch), strict=False))


def gather(data: Any, model: ModelInputs) -> Mapping[str, Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(data, torch.utils.data.Dataset):
        data = torch.utils.data.DataLoader(data, batch_size=DATASET_BATCH)
    if isinstance(data, Mapping | tuple) or hasattr(data, "__array__"):
        return named_arrays(data, model)
    is_short_list = isinstance(data, list) and len(data) <= len(model.inputs) + 1
    if is_short_list and all(hasattr(part, "shape") for part in data):
        return named_arrays(data, model)
    if not isinstance(data, Iterable):
        raise InputError(f"data must be a path, arrays, tensors or a DataLoader, not {type(data).__name__}")
    if torch is None:
        return _spool(data, model)
    with torch.random.fork_rng([]):  # a loader draws from the caller's generator
        torch.manual_seed(model.options.seed)
        return _spool(data, model)


def _spool(batches: Iterable[Any], model: ModelInputs) -> Mapping[str, Any]:
    return spool_arrays((named_arrays(batch, model) for batch in batches), model.scratch, "the data")
