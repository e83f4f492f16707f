"""A drawn sign, as collections of handwriting have them: bright, bold and as large as the picture."""

import numpy as np
from PIL import Image, ImageFilter, ImageOps

WORKING_SIDE = 64
STROKE_SHARE = 0.17  # of the sign's height
WIDEST = 0.75  # as a share of the picture


def _stroke_width(ink: Image.Image) -> float:
    """A stroke's area over half its outline."""
    inked = np.pad(np.asarray(ink) > 127, 1)
    outline = np.diff(inked, axis=0).sum() + np.diff(inked, axis=1).sum()
    return float(2 * inked.sum() / max(outline * np.pi / 4, 1))


def as_ink(picture: Image.Image, width: int, height: int) -> Image.Image:
    grey = picture.convert("L")
    pixels = np.asarray(grey)
    paper = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]))
    if paper > (int(pixels.min()) + int(pixels.max())) / 2:
        picture = grey = ImageOps.invert(grey)
        paper = 255 - paper
    halfway = (paper + np.asarray(grey).max()) / 2
    ink = grey.point(lambda value: 255 * (value > halfway))
    box = ink.getbbox()
    if box is None or picture.height <= height or box[3] - box[1] == picture.height:  # it is one already
        return picture
    ink = ImageOps.contain(ink.crop(box), (WORKING_SIDE, WORKING_SIDE), Image.Resampling.BOX)
    ink = ink.point(lambda value: 255 * (value > 32))  # a thin line has faded in the scaling
    growth = max(0, round((STROKE_SHARE * WORKING_SIDE - _stroke_width(ink)) / 2))
    ink = ImageOps.expand(ink, growth)
    if growth:
        ink = ink.filter(ImageFilter.MaxFilter(2 * growth + 1))
    side = max(ink.size)
    ink = ink.resize((min(ink.width, round(WIDEST * side)), ink.height))
    page = Image.new("L", (side, side))
    page.paste(ink, ((side - ink.width) // 2, (side - ink.height) // 2))
    return page.resize((width, height), Image.Resampling.BOX)
