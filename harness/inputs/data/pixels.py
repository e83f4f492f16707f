"""A picture as a person sees it, then as a model wants it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from PIL import Image, ImageOps

from harness.core import Array, InputError, describe, limits
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import digest
from harness.inputs.sources.processors import image_processor

SCALINGS = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "unit": ((0.0,), (1.0,)),
    "raw": ((0.0,), (1 / 255,)),
}
CHANNEL_MODES = {1: "L", 3: "RGB"}


def open_picture(path: Path) -> Image.Image:
    """Upright, on white, in mode L or RGB; or in mode F, from 0 to 255, where it has 16 bits."""
    try:
        with Image.open(path) as stored:
            limits.refuse_past(limits.IMAGE_PIXELS, stored.width * stored.height, str(path), "pixels")
            ImageOps.exif_transpose(stored, in_place=True)
            return visible(stored)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"{path} cannot be read as an image: {describe(error, 120)}") from None


def visible(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        return Image.fromarray(np.asarray(picture, np.float32) / 257)
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no known scale")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def _eight_bit_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        picture = Image.fromarray(np.asarray(picture).round().astype(np.uint8))
    return picture.convert("RGB")


@dataclass(frozen=True)
class Scaling:
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def asked(cls, model: ModelInputs) -> "Scaling | None":
        options = model.options
        if options.mean and options.std:
            return cls(tuple(options.mean), tuple(options.std))
        if not options.normalize and model.facts.value_range:  # black to white is the model's whole range
            low, high = model.facts.value_range
            return cls((-low / (high - low),), (1 / (high - low),))
        name = options.normalize
        return cls(*SCALINGS[name]) if name else None

    def apply(self, unit: Array) -> Array:
        """To images from 0 to 1, channels first."""
        if not {len(self.mean), len(self.std)} <= {1, unit.shape[-3]}:
            message = f"the mean and deviation must have 1 or {unit.shape[-3]} values, one per channel"
            raise InputError(message)
        mean, std = (np.array(each, np.float32).reshape(-1, 1, 1) for each in (self.mean, self.std))
        return (unit - mean) / std


@dataclass(frozen=True)
class Resize:
    shape: tuple[int, ...]  # channels, height, width
    scaling: Scaling
    shorter_side: int | None
    channels_last: bool = False

    def __call__(self, picture: Image.Image) -> Array:
        channels, height, width = self.shape
        if picture.mode != "F":
            picture = picture.convert(CHANNEL_MODES[channels])
        if self.shorter_side:
            factor = self.shorter_side / min(picture.size)
            size = (int(picture.width * factor + 1e-6), int(picture.height * factor + 1e-6))
            left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
            scaled_picture = picture.resize(size, Image.Resampling.BILINEAR)
            picture = scaled_picture.crop((left, top, left + width, top + height))
        else:
            picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        unit = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1).astype(np.float32, order="C") / 255
        scaled = self.scaling.apply(np.broadcast_to(unit, self.shape))
        return scaled.transpose(1, 2, 0) if self.channels_last else scaled

    def described(self) -> dict[str, Any]:
        how = f"shorter side to {self.shorter_side}, centre crop" if self.shorter_side else "stretch"
        return {"size": list(self.shape), "resize": f"bilinear, {how}", **vars(self.scaling)}


@dataclass(frozen=True)
class Processor:
    place: str

    def __call__(self, picture: Image.Image) -> Array:
        return image_processor(self.place)(_eight_bit_rgb(picture), return_tensors="np")["pixel_values"][0]

    def described(self) -> dict[str, Any]:
        settings = image_processor(self.place).to_dict()
        shown = {
            key: str(value) for key, value in settings.items() if value is not None and "type" not in key
        }
        return {"processor": type(image_processor(self.place)).__name__} | shown


@dataclass(frozen=True)
class Transform:
    function: Callable[[Any], Any]

    def __call__(self, picture: Image.Image) -> Array:
        try:
            return np.asarray(self.function(_eight_bit_rgb(picture)), np.float32)
        except Exception as error:
            raise InputError(f"the transform failed: {describe(error)}") from error

    def described(self) -> dict[str, Any]:
        name = getattr(self.function, "__qualname__", None) or " ".join(repr(self.function).split())
        return {"transform": name, "transform_hash": digest(cloudpickle.dumps(self.function)).hex()}


Pipeline = Resize | Processor | Transform


def pipelines(model: ModelInputs, own_size: Callable[[], tuple[int, int]]) -> list[Pipeline]:
    """The ways in which this model may want its pictures, the likeliest first."""
    if model.options.transform:
        return [Transform(model.options.transform)]
    if model.processor:
        return [Processor(model.processor)]
    if (scaling := Scaling.asked(model)) is None:
        ways = "--normalize imagenet, unit or raw, or --mean with --std"
        raise InputError(f"say how the model wants its images scaled: {ways}")
    spec, shorter_side = model.only_input("an image"), model.options.resize
    if spec.shape is None:
        channels = [3, 1] if len(scaling.mean) == 1 else [3]
        return [Resize((count, *own_size()), scaling, shorter_side) for count in channels]
    channels_last = len(spec.shape) == 3 and spec.shape[0] not in CHANNEL_MODES
    count, *size = (spec.shape[-1], *spec.shape[:-1]) if channels_last else spec.shape
    if len(size) != 2 or count not in CHANNEL_MODES:
        message = f"images do not fit an input of shape {spec.shape}; give --input-shape 3,HEIGHT,WIDTH"
        raise InputError(message)
    height, width = map(int, size) if spec.fixed_shape else own_size()
    if shorter_side and shorter_side < max(height, width):
        raise InputError(f"--resize {shorter_side} is smaller than the {height} × {width} crop")
    return [Resize((int(count), height, width), scaling, shorter_side, channels_last)]
