"""What is read in one pass goes to the temporary folder, so that it need not fit in memory."""

import array
import copy
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import Array, InputError, limits
from harness.inputs.data.array_files import ArrayFile


class Spool(Sequence[Any]):
    """A list of any values, on disk."""

    def __init__(self, items: Iterable[Any], scratch: Path, source: str) -> None:
        handle, self._path = tempfile.mkstemp(dir=scratch)
        self._starts = array.array("q")
        self._field: int | None = None
        with os.fdopen(handle, "wb") as file:
            for item in items:
                self._starts.append(file.tell())
                limits.refuse_past(limits.SAMPLES, len(self._starts), source, "samples")
                pickle.dump(item, file)

    def field(self, index: int) -> Spool:
        """The same part of each item."""
        view = copy.copy(self)
        view._field = index
        return view

    def _load(self, file: Any) -> Any:
        item = pickle.load(file)
        return item if self._field is None else item[self._field]

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: Any) -> Any:
        with Path(self._path).open("rb") as file:
            file.seek(self._starts[row])
            return self._load(file)

    def __iter__(self) -> Iterator[Any]:
        with Path(self._path).open("rb") as file:
            for _ in self._starts:
                yield self._load(file)


class SpooledArray:
    """Values of one shape, which may be texts, read as an array's rows are."""

    def __init__(self, values: Spool, part: int, first: Array) -> None:
        self.values, self.part, self.dtype, self.shape = (
            values,
            part,
            first.dtype,
            (len(values), *first.shape),
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Array:
        chosen = range(len(self))[rows] if isinstance(rows, slice) else rows
        return np.stack([self.values[row][self.part] for row in chosen])


def spool_arrays(
    batches: Iterable[Mapping[str, Array]], scratch: Path, source: str, most: int | None = None
) -> dict[str, ArrayFile]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    headers: dict[str, dict[str, Any]] = {}
    files: dict[str, Any] = {}
    with ExitStack() as open_files:
        for batch in batches:
            for name, values in batch.items():
                if name not in files:
                    files[name] = open_files.enter_context((folder / f"{len(files)}.npy").open("wb"))
                    headers[name] = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(values[:0]))
                    np.lib.format.write_array_header_1_0(files[name], headers[name])
                count, *sample = headers[name]["shape"]
                if list(values.shape[1:]) != sample:
                    raise InputError(
                        f"the batches of {name} hold samples of {sample} and of {values.shape[1:]}"
                    )
                files[name].write(np.ascontiguousarray(values, headers[name]["descr"]).tobytes())
                headers[name]["shape"] = (count + len(values), *sample)
                limits.refuse_past(
                    most or limits.SAMPLES, count + len(values), source, name if most else "samples"
                )
                limits.refuse_past(limits.ARRAY_BYTES, files[name].tell(), source)
        for name, file in files.items():  # NumPy leaves room in a header for the count to grow
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, headers[name])
    return {name: ArrayFile(Path(file.name), name) for name, file in files.items()}
