"""A picture for each image, whose values are its pixels' classes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from harness.core import Array, InputError, describe, limits
from harness.inputs.data.media.files import File, as_source, file_identities
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Annotations, digest

WHITE, MASKS_SURVEYED = 255, 200
MASK_NAME = re.compile(r"[_.-](masks?|seg|segmentation|labels?|gt)$|^(mask|label)[_-]?(?=\d)")
IMAGE_NAME = re.compile(r"[_.-](img|image)$|^(img|image)[_-]?(?=\d)")
SHAPES_DIFFER = 0.03


def _open_mask(file: File, place: str) -> Array:
    try:
        with Image.open(as_source(file, place)) as stored:
            limits.refuse_past(limits.IMAGE_PIXELS, stored.width * stored.height, place, "pixels")
            is_lossy, mode = stored.format == "JPEG", stored.mode
            ImageOps.exif_transpose(stored, in_place=True)
            values = np.asarray(stored.convert("L") if is_lossy or mode == "1" else stored)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"{place} cannot be read as a mask: {describe(error, 120)}") from None
    if is_lossy:
        if ((values > 64) & (values < 192)).mean() > 0.1 or 0 < values.max() < 128:
            raise InputError(f"{place} is a JPEG, which does not keep class numbers; save masks as PNG")
        return np.where(values > 127, WHITE, 0)
    if values.ndim == 3:
        if mode != "LA" and (values[..., 1:3] != values[..., :1]).any():
            raise InputError(
                f"{place} is in colour; a mask has to hold class numbers, in grey or with a palette"
            )
        values = values[..., 0]
    return values


@dataclass
class Masks(Annotations):
    images: Sequence[File]
    files: Sequence[File]
    source: str
    cache: Path | None
    ignored: int | None
    class_count: int | None = None
    white_is_one: bool = False
    task = "segment"

    @classmethod
    def of(cls, images: Sequence[File], files: Sequence[File], source: str, model: ModelInputs) -> Masks:
        return cls(images, files, source, model.identity_cache, model.options.ignore_label)

    def _place(self, row: int) -> str:
        return file if isinstance(file := self.files[row], str) else f"{self.source}, mask {row + 1}"

    def fit(self, class_count: int | None, by_number: bool) -> None:
        """White marks what is not judged, unless masks are only black and white."""
        rows = np.unique(np.linspace(0, len(self.files) - 1, MASKS_SURVEYED).astype(int))
        surveyed = (_open_mask(self.files[row], self._place(row)) for row in rows)
        self.class_count = class_count
        self.white_is_one = self.ignored != WHITE and all(
            np.isin(each, (0, WHITE)).all() for each in surveyed
        )

    def __getitem__(self, row: int) -> Array:
        values = _open_mask(self.files[row], self._place(row))
        values = np.where(values == WHITE, 1, values) if self.white_is_one else values
        ignored = WHITE if self.ignored is None else self.ignored
        if (
            self.class_count
            and (outside := ((values < 0) | (values >= self.class_count)) & (values != ignored)).any()
        ):
            raise InputError(
                f"{self._place(row)} holds {values[outside][0]}, and the model's classes are 0 to "
                f"{self.class_count - 1}; --ignore-label names a value that is not judged"
            )
        return values

    def _identity(self, row: int) -> bytes:
        values = self[row]
        with Image.open(as_source(self.images[row], self.source)) as picture:
            size = picture.size[::-1] if picture.getexif().get(0x0112, 1) > 4 else picture.size
        if abs(values.shape[1] * size[1] / (values.shape[0] * size[0]) - 1) > SHAPES_DIFFER:
            sizes = f"{values.shape[1]} × {values.shape[0]}, and its image {size[0]} × {size[1]}"
            raise InputError(f"{self._place(row)} is {sizes}")
        return digest(values.astype(np.int32))

    def identity(self) -> bytes:
        reading = f"mask {self.class_count} {self.ignored} {self.white_is_one}"
        return digest(file_identities(self.files, self._identity, self.cache, reading))


def _stem(file: str, folder: Path, marks: re.Pattern[str]) -> tuple[str, str]:
    inner, name = os.path.split(os.path.relpath(file, folder).casefold())
    return inner, marks.sub("", name.rpartition(".")[0])


def is_mask(file: str) -> bool:
    return bool(MASK_NAME.search(Path(file).stem.casefold()))


def masks_of(images: Sequence[str], folder: Path, masks: Sequence[str], mask_folder: Path) -> list[str]:
    """Each has its image's name, with any suffix, and perhaps a word such as `_mask`."""
    by_stem: dict[tuple[str, str], str] = {}
    for mask in masks:
        stem = _stem(mask, mask_folder, MASK_NAME)
        if (other := by_stem.setdefault((stem[0], IMAGE_NAME.sub("", stem[1])), mask)) != mask:
            raise InputError(f"{other} and {mask} could each be the mask of one image")
    found = [by_stem.get(_stem(image, folder, IMAGE_NAME), "") for image in images]
    if "" in found:
        raise InputError(f"{images[found.index('')]} has no mask in {mask_folder}")
    return found
