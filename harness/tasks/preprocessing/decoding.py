"""A picture as a person sees it."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from harness.core import InputError, describe, limits


def open_picture(source: str | Path | BytesIO) -> Image.Image:
    """Upright, on white, in mode L or RGB; or in mode F, from 0 to 255, where it has 16 bits."""
    name = getattr(source, "name", "the picture") if isinstance(source, BytesIO) else str(source)
    try:
        with Image.open(source) as stored:
            limits.refuse_past(limits.IMAGE_PIXELS, stored.width * stored.height, name, "pixels")
            ImageOps.exif_transpose(stored, in_place=True)
            return visible(stored)
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"{name} cannot be read as an image: {describe(error, 120)}") from None


def visible(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):
        values = np.asarray(picture, np.float32)
        if values.min() < 0 or values.max() >= 2**16:
            raise ValueError("pixels outside 0 to 65,535 have no known scale")
        # 32 bits are what an array of integers is saved with, and say nothing of its scale.
        if picture.mode == "I" and picture.format == "TIFF" and values.max() < 2**8:
            return picture.convert("L")
        return Image.fromarray(values / 257)
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no known scale")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("L" if picture.mode in ("1", "L") else "RGB")


def eight_bit_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        picture = Image.fromarray(np.asarray(picture).round().astype(np.uint8))
    return picture.convert("RGB")
