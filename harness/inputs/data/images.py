"""Image files, decoded as they are needed."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError, limits, progress
from harness.inputs.data.labels import label_by_name
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.pixels import Pipeline, Transform, open_picture, pipelines
from harness.inputs.data.samples import Samples, digest

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
SUFFIXES |= {".ppm", ".pgm", ".pbm"}
SYSTEM_NAMES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__")
DECODED_AT_ONCE = 256
THREADS = min(8, os.cpu_count() or 1)


def _in_threads(work: Callable[[int], Any], rows: Any) -> list[Any]:
    """A run of rows to each thread: one task a row would cost more than a small image does."""
    with ThreadPoolExecutor(THREADS) as threads:
        runs = threads.map(lambda run: list(map(work, run)), np.array_split(rows, min(THREADS, len(rows))))
        return [result for run in runs for result in run]


@dataclass(kw_only=True)
class PictureSamples(Samples):
    input_name: str
    pipeline: Pipeline

    def picture(self, row: int) -> Image.Image:
        raise NotImplementedError

    def read(self, rows: Array) -> Arrays:
        apply = map if isinstance(self.pipeline, Transform) else _in_threads  # a user's may keep state
        prepared = list(apply(lambda row: self.pipeline(self.picture(row)), rows))
        if len({each.shape for each in prepared}) > 1:
            message = f"{self.source}: the preprocessing gives images of several sizes; it must give one"
            raise InputError(message)
        return {self.input_name: np.ascontiguousarray(np.stack(prepared), np.float32)}

    def identities(self) -> list[bytes]:
        found: list[bytes] = []
        for start in range(0, len(self), DECODED_AT_ONCE):
            progress.tick(f"Reading images: {start} of {len(self)}")
            rows = range(start, min(start + DECODED_AT_ONCE, len(self)))
            found += _in_threads(lambda row: digest(self.picture(row).tobytes()), rows)
        return found


@dataclass(kw_only=True)
class ImageFiles(PictureSamples):
    files: list[str]
    only_size: tuple[int, int] | None = None  # where the first picture set the model's input

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, row: int) -> Image.Image:
        picture = open_picture(Path(self.files[row]))
        if self.only_size not in (None, (picture.height, picture.width)):
            raise InputError(
                f"{self.files[0]} and {self.files[row]} differ in size; give --input-shape 3,HEIGHT,WIDTH"
            )
        return picture

    def place(self, row: int) -> str:
        return self.files[row]


def find_images(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_raise):
        folders[:] = sorted(name for name in folders if not name.startswith(SYSTEM_NAMES))
        if (real := os.path.realpath(parent)) in seen:  # a link back up the tree
            folders.clear()
            continue
        seen.add(real)
        for name in sorted(files):
            if Path(name).suffix.lower() in SUFFIXES and not name.startswith(SYSTEM_NAMES):
                yield Path(parent, name)


def _raise(error: OSError) -> None:
    raise error


def read_files(files: Sequence[Path], source: str, model: ModelInputs) -> list[ImageFiles]:
    limits.refuse_past(limits.SAMPLES, len(files), source, "images")

    only_size = None

    def own_size() -> tuple[int, int]:
        nonlocal only_size
        only_size = only_size or open_picture(files[0]).size[::-1]
        return only_size

    ways, name = pipelines(model, own_size), model.only_input("an image").name
    reading = partial(
        ImageFiles, source=source, files=list(map(str, files)), only_size=only_size, input_name=name
    )
    return [reading(pipeline=way, preprocessing=way.described(), classes=model.classes) for way in ways]


def read_folder(folder: Path, model: ModelInputs) -> list[Samples]:
    if not (files := list(find_images(folder))):
        raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))})")
    places = [file.relative_to(folder).parts for file in files]
    loose = [file for file, place in zip(files, places, strict=True) if len(place) == 1]
    if loose and len(loose) < len(files):
        raise InputError(f"{loose[0]} lies beside the class folders; move it into one, or out of {folder}")
    readings = read_files(files, str(folder), model)
    if not loose:
        for reading in readings:
            label_by_name(reading, [place[0] for place in places], model)
    return list(readings)
