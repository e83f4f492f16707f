"""Data handed over in Python: arrays, tensors, a Dataset or a DataLoader."""

import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import Array, InputError, limits
from harness.inputs.data.array_files import ArrayFile
from harness.inputs.data.model_inputs import ModelInputs

DATASET_BATCH = 32


def _array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def named_arrays(batch: Any, model: ModelInputs) -> dict[str, Array]:
    """From an array, a mapping, or a tuple of the inputs with the labels after them."""
    if isinstance(batch, Mapping):
        return {str(name): _array(value) for name, value in batch.items()}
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


def _spool(batches: Iterable[Any], model: ModelInputs) -> dict[str, ArrayFile]:
    """One pass over the batches, into files, so that they need not fit in memory."""
    folder = Path(tempfile.mkdtemp(dir=model.scratch))
    headers: dict[str, dict[str, Any]] = {}
    files: dict[str, Any] = {}
    with ExitStack() as open_files:
        for batch in batches:
            for name, array in named_arrays(batch, model).items():
                if name not in files:
                    files[name] = open_files.enter_context((folder / f"{len(files)}.npy").open("wb"))
                    headers[name] = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(array[:0]))
                    np.lib.format.write_array_header_1_0(files[name], headers[name])
                count, *sample = headers[name]["shape"]
                if list(array.shape[1:]) != sample:
                    message = f"the batches of {name} hold samples of {sample} and of {array.shape[1:]}"
                    raise InputError(message)
                files[name].write(np.ascontiguousarray(array, headers[name]["descr"]).tobytes())
                headers[name]["shape"] = (count + len(array), *sample)
                limits.refuse_past(limits.SAMPLES, count + len(array), "the data", "samples")
                limits.refuse_past(limits.ARRAY_BYTES, files[name].tell(), "the data")
        for name, file in files.items():  # NumPy leaves room in a header for the count to grow
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, headers[name])
    return {name: ArrayFile(Path(file.name), name) for name, file in files.items()}
