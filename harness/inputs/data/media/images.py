"""Pictures, decoded as they are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError
from harness.inputs.data.media.files import File, as_source, file_identities, identify_rows, in_threads
from harness.inputs.data.media.pixels import Pipeline, Transform, pipelines
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import Samples, digest
from harness.tasks.preprocessing.decoding import open_picture
from harness.tasks.preprocessing.pictures import Frame, PictureSteps


@dataclass(kw_only=True)
class PictureSamples(Samples):
    pipeline: Pipeline

    def __post_init__(self) -> None:
        self.preprocessing = self.pipeline.described()
        if isinstance(steps := self.pipeline, PictureSteps):
            self.steps = steps
            if not steps.size:
                self.ragged_axes = {steps.input: {1: "height", 2: "width"}}
                self.ragged_axes |= {steps.mask_input: {0: "height", 1: "width"}} if steps.mask_input else {}

    def example_sizes(self) -> dict[str, int]:
        return {"height": 256, "width": 320}

    def picture(self, row: int) -> Image.Image:
        raise NotImplementedError

    def prepare(self, rows: Array) -> tuple[Arrays, list[Frame]]:
        apply = map if isinstance(self.pipeline, Transform) else in_threads  # a user's may keep state
        prepared, frames = zip(*apply(lambda row: self.pipeline.pixels(self.picture(row)), rows), strict=True)
        return self.pipeline.stacked(prepared), list(frames)

    def identity(self, row: int) -> bytes:
        return digest(self.picture(row).tobytes())

    def identities(self) -> Array:
        return identify_rows(self.identity, np.arange(len(self)))


@dataclass(kw_only=True)
class ImageFiles(PictureSamples):
    files: Sequence[File]
    cache: Path | None = None
    only_size: tuple[int, int] | None = None  # where the first picture set the model's input

    def __len__(self) -> int:
        return len(self.files)

    def picture(self, row: int) -> Image.Image:
        picture = open_picture(as_source(self.files[row], super().place(row)))
        if self.only_size not in (None, (picture.height, picture.width)):
            raise InputError(
                f"{self.place(0)} and {self.place(row)} differ in size; give --input-shape 3,HEIGHT,WIDTH"
            )
        return picture

    def place(self, row: int) -> str:
        return file if isinstance(file := self.files[row], str) else super().place(row)

    def identities(self) -> Array:
        return file_identities(self.files, self.identity, self.cache, f"picture {self.only_size}")


def read_images(files: Sequence[File], source: str, model: ModelInputs) -> list[Samples]:
    only_size = None

    def own_size() -> tuple[int, int]:
        nonlocal only_size
        only_size = only_size or open_picture(as_source(files[0], source)).size[::-1]
        return only_size

    ways, cache = pipelines(model, own_size), model.identity_cache
    return [
        ImageFiles(
            source=source, files=files, cache=cache, only_size=only_size, pipeline=way, classes=model.classes
        )
        for way in ways
    ]
