"""Arrays in .npy and .npz files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from harness.core import Array, InputError, describe, limits
from harness.inputs.data.samples import digest


class ArrayFile:
    """A .npy file that is mapped only while rows are read, so memory stays flat."""

    def __init__(self, path: Path, shown_as: str) -> None:
        self.path = path
        try:
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
            self.shape, self.dtype = mapped.shape, mapped.dtype
        except (ValueError, EOFError, AttributeError) as error:
            raise InputError(f"{shown_as} is cut off, or not a plain array: {describe(error, 120)}") from None

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> Array:
        return np.array(np.load(self.path, mmap_mode="r")[rows])


def open_array_file(path: Path, scratch: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        return {"": ArrayFile(path, str(path))}
    folder = scratch / digest(str(path.resolve()).encode()).hex()
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            limits.refuse_past(limits.ARRAY_BYTES, sum(m.file_size for m in members), f"{path}, unpacked,")
            names = {m.filename.removesuffix(".npy"): Path(archive.extract(m, folder)) for m in members}
    except zipfile.BadZipFile, zlib.error, EOFError:
        raise InputError(f"{path} is cut off, damaged or not a .npz file") from None
    return {name: ArrayFile(file, f"{name} in {path}") for name, file in names.items()}
