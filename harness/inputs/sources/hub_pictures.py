"""An image processor's settings as steps. They are kept only if they give what the processor itself does."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from harness.inputs.sources.library import image_processor
from harness.tasks.preprocessing.pictures import IMAGENET, PictureSteps

INPUT = "pixel_values"
TRIAL_SIZES = ((97, 61), (203, 350), (150, 40), (64, 64))
SAME_WITHIN = 1e-5  # of the values' size


def timm_steps(settings: dict[str, Any]) -> PictureSteps | None:
    """As timm evaluates a model at the size that it was trained for."""
    channels, *crop = settings.get("input_size", (3, 224, 224))
    scaled = [math.floor(side / (settings.get("crop_pct") or 0.875)) for side in crop]
    mode = settings.get("crop_mode") or "center"
    if mode != "squash" and (mode != "center" or scaled[0] != scaled[1]):
        return None
    return PictureSteps(
        INPUT,
        mean=settings.get("mean", IMAGENET[0]),
        std=settings.get("std", IMAGENET[1]),
        channels=channels,
        stretch=scaled if mode == "squash" else None,
        shorter_side=None if mode == "squash" else scaled[0],
        crop=crop,
        resample=Image.Resampling[settings.get("interpolation", "bicubic").upper()].value,
    )


def _geometries(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Processors read the same settings in several ways."""
    size = (settings.get("size") or {}) if settings.get("do_resize") else {}
    crop = settings.get("crop_size") if settings.get("do_center_crop") else None
    crop = crop and [crop["height"], crop["width"]]
    if "height" in size:
        yield {"stretch": [size["height"], size["width"]], "crop": crop}
    elif side := size.get("shortest_edge"):
        yield {"shorter_side": side, "longer_side": size.get("longest_edge"), "crop": crop}
        yield {"shorter_side": int(side / (settings.get("crop_pct") or 1)), "crop": [side, side]}
        yield {"stretch": [side, side], "crop": crop}
    else:
        yield {"crop": crop}


def _scaling(settings: dict[str, Any]) -> dict[str, Any]:
    factor = 255 * (settings["rescale_factor"] if settings.get("do_rescale") else 1)
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    return {"mean": (np.atleast_1d(mean) / factor).tolist(), "std": (np.atleast_1d(std) / factor).tolist()}


def picture_steps(place: str) -> PictureSteps | None:
    processor, random = image_processor(place), np.random.default_rng(0)
    trials = [Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)) for size in TRIAL_SIZES]
    expected = [processor(picture, return_tensors="np") for picture in trials]

    def is_same(steps: PictureSteps, picture: Image.Image, theirs: Any) -> bool:
        ours, wanted = steps([picture])[0][INPUT], theirs[INPUT]
        return (
            ours.shape == wanted.shape and np.abs(ours - wanted).max() <= SAME_WITHIN * np.abs(wanted).max()
        )

    settings = processor.to_dict()
    resample = settings.get("resample", Image.Resampling.BILINEAR)
    if not isinstance(resample, int) or INPUT not in expected[0]:
        return None
    mask = "pixel_mask" if "pixel_mask" in expected[0] else None
    for geometry in _geometries(settings):
        details: dict[str, Any] = {"resample": int(resample), "crop_rounds_down": True, "mask_input": mask}
        steps = PictureSteps(INPUT, **_scaling(settings), **geometry, **details)
        if all(is_same(steps, *pair) for pair in zip(trials, expected, strict=True)):
            return steps
    return None
