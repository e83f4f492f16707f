"""The ways in which a model may want its pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
from PIL import Image

from harness.core import Array, Arrays, InputError, describe
from harness.inputs.data.model_inputs import ModelInputs
from harness.inputs.data.samples import digest
from harness.inputs.sources.facts import InputSpec
from harness.inputs.sources.library import image_processor
from harness.tasks.preprocessing.decoding import eight_bit_rgb
from harness.tasks.preprocessing.pictures import CHANNEL_MODES, IMAGENET, Frame, PictureSteps, scale_channels
from harness.tasks.segment import input_size

SCALINGS = {"imagenet": IMAGENET, "unit": ((0.0,), (1.0,)), "raw": ((0.0,), (1 / 255,))}
PIXEL_MASK = "pixel_mask"


@dataclass(frozen=True)
class Scaling:
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def asked(cls, model: ModelInputs) -> Scaling | None:
        options = model.options
        if options.mean and options.std:
            return cls(tuple(options.mean), tuple(options.std))
        if not options.normalize and model.facts.value_range:  # black to white is the model's whole range
            low, high = model.facts.value_range
            return cls((-low / (high - low),), (1 / (high - low),))
        name = options.normalize
        return cls(*SCALINGS[name]) if name else None

    def apply(self, unit: Array) -> Array:
        return scale_channels(unit, self.mean, self.std)


@dataclass(frozen=True)
class _Code:
    """Preprocessing that is code, and not data. It is taken to show the model the whole picture."""

    input: str

    def values(self, picture: Image.Image) -> Array:
        raise NotImplementedError

    def pixels(self, picture: Image.Image) -> tuple[Array, Frame]:
        values = self.values(eight_bit_rgb(picture))
        return values, Frame.whole(picture.size, input_size({self.input: np.atleast_2d(values)[None]}))

    def stacked(self, prepared: Sequence[Array]) -> Arrays:
        if len({each.shape for each in prepared}) > 1:
            raise InputError("the preprocessing gives images of several sizes; it must give one")
        return {self.input: np.ascontiguousarray(np.stack(prepared), np.float32)}


@dataclass(frozen=True)
class Processor(_Code):
    place: str

    def values(self, picture: Image.Image) -> Array:
        return image_processor(self.place)(picture, return_tensors="np")["pixel_values"][0]

    def described(self) -> dict[str, Any]:
        settings = image_processor(self.place).to_dict()
        shown = {
            key: str(value) for key, value in settings.items() if value is not None and "type" not in key
        }
        return {"processor": type(image_processor(self.place)).__name__} | shown


@dataclass(frozen=True)
class Transform(_Code):
    function: Callable[[Any], Any]

    def values(self, picture: Image.Image) -> Array:
        try:
            return np.asarray(self.function(picture), np.float32)
        except Exception as error:
            raise InputError(f"the transform failed: {describe(error)}") from error

    def described(self) -> dict[str, Any]:
        name = getattr(self.function, "__qualname__", None) or " ".join(repr(self.function).split())
        return {"transform": name, "transform_hash": digest(cloudpickle.dumps(self.function)).hex()}


Pipeline = PictureSteps | Processor | Transform


def uses_processor(model: ModelInputs) -> bool:
    options = model.options
    return model.processors.takes_pictures and not (options.normalize or options.mean or options.transform)


def _processors_own(model: ModelInputs, spec: InputSpec, mask: str | None) -> Pipeline:
    if (steps := model.processors.pictures) is None:
        return Processor(spec.name, model.processors.place)
    if not steps.size and spec.fixed_shape:  # a file that was exported at one size
        steps = replace(steps, stretch=spec.fixed_shape[-2:], shorter_side=None, longer_side=None)
    return replace(steps, input=spec.name, mask_input=mask)


def pipelines(model: ModelInputs, own_size: Callable[[], tuple[int, int]]) -> list[Pipeline]:
    """The likeliest first."""
    options, (spec, mask) = model.options, model.main_input("an image", PIXEL_MASK)
    is_needed = any(each.required for each in model.inputs if each.name == mask)
    if options.transform:
        return [Transform(spec.name, options.transform)]
    if uses_processor(model):
        pads = model.processors.pictures and model.processors.pictures.mask_input
        return [_processors_own(model, spec, mask if pads or is_needed else None)]
    if (scaling := Scaling.asked(model)) is None:
        ways = "--normalize imagenet, unit or raw, or --mean with --std"
        raise InputError(model.processors.problem or f"say how the model wants its images scaled: {ways}")
    steps = partial(
        PictureSteps, spec.name, scaling.mean, scaling.std, mask_input=mask if is_needed else None
    )

    def sized(channels: int, size: tuple[int, ...], channels_last: bool = False) -> PictureSteps:
        if options.resize and options.resize < max(size):
            raise InputError(f"--resize {options.resize} is smaller than the {size[0]} × {size[1]} crop")
        way: dict[str, Any] = {
            "crop" if options.resize else "letterbox" if options.letterbox else "stretch": size
        }
        return steps(channels, shorter_side=options.resize, ink=model.ink, channels_last=channels_last, **way)

    if spec.shape is None:
        return [sized(count, own_size()) for count in ([3, 1] if len(scaling.mean) == 1 else [3])]
    channels_last = len(spec.shape) == 3 and spec.shape[0] not in CHANNEL_MODES
    count, *size = (spec.shape[-1], *spec.shape[:-1]) if channels_last else spec.shape
    if len(size) != 2 or count not in CHANNEL_MODES:
        raise InputError(
            f"images do not fit an input of shape {spec.shape}; give --input-shape 3,HEIGHT,WIDTH"
        )
    return [sized(int(count), tuple(map(int, size)) if spec.fixed_shape else own_size(), channels_last)]
