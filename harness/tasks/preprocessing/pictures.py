"""A picture as a model wants it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError
from harness.tasks.preprocessing.decoding import open_picture
from harness.tasks.preprocessing.ink import as_ink

CHANNEL_MODES = {1: "L", 3: "RGB"}
LETTERBOX_GREY = 114
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # its mean and deviation


@dataclass(frozen=True)
class Frame:
    """Where a picture lies in the model's input."""

    size: tuple[int, int]  # its own width and height
    scaled: tuple[int, int]
    corner: tuple[int, int]  # of the input, in the scaled picture
    seen: tuple[int, int]  # the input's width and height, without the padding of a batch

    @classmethod
    def whole(cls, size: tuple[int, int], seen: tuple[int, int]) -> Frame:
        return cls(size, seen, (0, 0), seen)

    def to_picture(self, boxes: Array) -> Array:
        """From corners in the input's pixels."""
        return (boxes + np.tile(self.corner, 2)) * np.tile(np.divide(self.size, self.scaled), 2)


def scale_channels(unit: Array, mean: Sequence[float], std: Sequence[float]) -> Array:
    """For images from 0 to 1, channels first."""
    if not {len(mean), len(std)} <= {1, unit.shape[-3]}:
        raise InputError(f"the mean and deviation must have 1 or {unit.shape[-3]} values, one per channel")
    centre, spread = (np.array(each, np.float32).reshape(-1, 1, 1) for each in (mean, std))
    return (unit - centre) / spread


@dataclass(frozen=True)
class PictureSteps:
    """Sizes are a height and a width."""

    input: str
    mean: Sequence[float]
    std: Sequence[float]
    channels: int = 3
    stretch: Sequence[int] | None = None
    shorter_side: int | None = None
    longer_side: int | None = None  # at most
    letterbox: Sequence[int] | None = None
    crop: Sequence[int] | None = None
    crop_rounds_down: bool = False
    resample: int = Image.Resampling.BILINEAR.value
    ink: bool = False
    channels_last: bool = False
    mask_input: str | None = None  # it marks the padding, where pictures come out in several sizes

    @property
    def size(self) -> Sequence[int] | None:
        """None where it depends on the picture."""
        return self.crop or self.letterbox or self.stretch

    def _scaled(self, width: int, height: int) -> tuple[int, int]:
        if self.stretch:
            return self.stretch[1], self.stretch[0]
        if self.letterbox:
            factor = min(self.letterbox[0] / height, self.letterbox[1] / width)
            return max(1, round(width * factor)), max(1, round(height * factor))
        short, long = sorted((width, height))
        side: float = self.shorter_side or short
        if self.longer_side and long / short * side > self.longer_side:
            side = self.longer_side * short / long
        sides = (short, long) if round(side) == short else (max(1, round(side)), int(side * long / short))
        return sides if width <= height else (sides[1], sides[0])

    def frame(self, size: tuple[int, int]) -> Frame:
        scaled = self._scaled(*size)
        seen = (self.size[1], self.size[0]) if self.size else scaled
        spare = [(have - want) / 2 for have, want in zip(scaled, seen, strict=True)]
        rounding: Any = int if self.letterbox else np.floor if self.crop_rounds_down else round
        return Frame(size, scaled, (int(rounding(spare[0])), int(rounding(spare[1]))), seen)

    def pixels(self, picture: Image.Image) -> tuple[Array, Frame]:
        frame = self.frame(picture.size)
        if self.ink:
            picture = as_ink(picture, *frame.scaled)
        if picture.mode != "F":
            picture = picture.convert(CHANNEL_MODES[self.channels])
        picture = picture.resize(frame.scaled, self.resample)
        if frame.seen != frame.scaled:
            fill = (LETTERBOX_GREY if self.letterbox else 0,) * len(picture.getbands())
            page = Image.new(picture.mode, frame.seen, fill)
            page.paste(picture, (-frame.corner[0], -frame.corner[1]))
            picture = page
        unit = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        return scale_channels(
            np.broadcast_to(unit, (self.channels, *unit.shape[1:])), self.mean, self.std
        ), frame

    def stacked(self, prepared: Sequence[Array]) -> Arrays:
        height, width = np.max([each.shape[1:] for each in prepared], 0)
        values = np.zeros((len(prepared), self.channels, height, width), np.float32)
        for row, each in enumerate(prepared):
            values[row, :, : each.shape[1], : each.shape[2]] = each
        feed: Arrays = {self.input: np.moveaxis(values, 1, -1).copy() if self.channels_last else values}
        if self.mask_input:
            feed[self.mask_input] = np.zeros((len(prepared), height, width), np.int64)
            for row, each in enumerate(prepared):
                feed[self.mask_input][row, : each.shape[1], : each.shape[2]] = 1
        return feed

    def __call__(self, samples: Sequence[Image.Image | str | Path]) -> tuple[Arrays, list[Frame]]:
        pictures = (each if isinstance(each, Image.Image) else open_picture(each) for each in samples)
        prepared, frames = zip(*map(self.pixels, pictures), strict=True)
        return self.stacked(prepared), list(frames)

    def described(self) -> dict[str, Any]:
        steps = [Image.Resampling(self.resample).name.lower()]
        if self.stretch or self.letterbox:
            steps.append("stretch" if self.stretch else "letterbox")
        if self.shorter_side:
            steps.append(f"shorter side to {self.shorter_side}")
        if self.longer_side:
            steps.append(f"longer side at most {self.longer_side}")
        if self.crop:
            steps.append("centre crop")
        size = {"size": [self.channels, *self.size]} if self.size else {}
        return size | {"resize": ", ".join(steps), "mean": tuple(self.mean), "std": tuple(self.std)}
