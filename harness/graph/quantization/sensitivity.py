"""How much of a model's quantization error each layer causes."""

import dataclasses
from collections.abc import Callable, Sequence

from harness.core import progress
from harness.graph.quantization.quantizer import Recipe

Block = tuple[str, ...]  # neighbouring layers that are judged as one


def noise_by_block(
    recipe: Recipe, layers: Sequence[str], blocks: Sequence[Block], sqnr_db: Callable[[Recipe], float]
) -> dict[Block, float]:
    """The noise over the signal at the model's output, with each block alone quantized."""
    noise = {}
    for number, block in enumerate(blocks, 1):
        progress.tick(f"Quantizing one part at a time: {number} of {len(blocks)}")
        alone = dataclasses.replace(recipe, float_layers=tuple(name for name in layers if name not in block))
        noise[block] = 10 ** (-sqnr_db(alone) / 10)
    return noise
