"""Finding the classes in an output, and turning scores into probabilities."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from harness.core import Array, Arrays
from harness.records import Activation
from harness.tasks.base import Clues

CLEAR_LEAD = 1.0  # in logits. Where the reference leads by less, rounding may fairly decide
TINY = 1e-30


def channel_axis(shape: tuple[int, ...], tokens: int | None = None) -> int:
    """Axis 1, as PyTorch has it, unless a 3-D output looks like batch × position × channel."""
    return 2 if len(shape) == 3 and (shape[1] == tokens or shape[1] > shape[2]) else 1


def class_axis(shape: tuple[int, ...], label_shape: tuple[int, ...]) -> int | None:
    """The axis without which an output has the labels' shape. A lone logit per label gets a new last one."""
    if shape[1:] == label_shape[1:]:
        return len(shape)
    likeliest_first = (2, 1) if len(shape) == 3 else (1, len(shape) - 1)
    for axis in likeliest_first:
        rest = shape[1:axis] + shape[axis + 1 :]
        if axis > 0 and (rest == label_shape[1:] or (len(label_shape) == 1 and math.prod(rest) == 1)):
            return axis
    return None


def classes_last(scores: Array, labels: Array | None, tokens: int | None = None) -> Array:
    """samples × positions × classes."""
    axis = None if labels is None else class_axis(scores.shape, labels.shape)
    if axis is None:
        axis = channel_axis(scores.shape, tokens)
    moved = scores[..., None] if axis == scores.ndim else np.moveaxis(scores, axis, -1)
    return moved.reshape(len(scores), -1, moved.shape[-1])


def find_activation(clues: Clues, scores: Callable[[Arrays], Array], usual: Activation) -> Activation:
    """`scores` picks them from the outputs, with the classes last. Probabilities need none."""
    if clues.activation:
        return clues.activation
    seen = scores(clues.outputs)
    sum_to_one = seen.shape[-1] > 1 and seen.min() >= 0 and np.allclose(seen.sum(-1), 1, atol=1e-3)
    if sum_to_one or clues.is_probability(scores):
        return "none"
    return "sigmoid" if seen.shape[-1] == 1 else usual


def activated(scores: Array, activation: Activation) -> Array:
    scores = scores.astype(np.float64)
    if activation == "softmax":
        return special.softmax(scores, axis=-1)
    return special.expit(scores) if activation == "sigmoid" else scores


def class_logits(scores: Array, activation: Activation) -> Array:
    """With the classes last. A lone score becomes two, for no and yes."""
    if scores.shape[-1] == 1:
        scores = np.concatenate([1 - scores if activation == "none" else np.zeros_like(scores), scores], -1)
    return np.log(np.maximum(scores, TINY)) if activation == "none" else scores


def is_clear(logits: Array) -> Array:
    best_two = np.partition(logits, -2, axis=-1)
    return best_two[..., -1] - best_two[..., -2] >= CLEAR_LEAD
