"""Random changes to a training batch that keep its labels."""

import torch
from torch.nn import functional

WARP, SHIFT = 0.15, 0.12  # as shares of half the image


def small_affine(images: torch.Tensor) -> torch.Tensor:
    reach = torch.tensor([WARP, WARP, SHIFT])
    matrices = torch.eye(2, 3) + reach * (2 * torch.rand(len(images), 2, 3) - 1)
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    # Bilinear sampling would blur strokes that are one pixel wide.
    warped = functional.grid_sample(images, grid, mode="bicubic", align_corners=False)
    return warped.clamp(images.min(), images.max())


def flips_and_turns(images: torch.Tensor) -> torch.Tensor:
    """The eight symmetries of a square: a picture from above has no upright."""
    choices = torch.randint(8, (len(images),)).tolist()
    return torch.stack(
        [
            (image.flip(2) if choice >= 4 else image).rot90(choice % 4, (1, 2))
            for image, choice in zip(images, choices, strict=True)
        ]
    )
