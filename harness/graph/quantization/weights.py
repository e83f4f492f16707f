"""Rounds weights to 7 bits per channel, so that sums cannot saturate on a CPU without VNNI."""

import numpy as np
import scipy.linalg

from harness.core import Array
from harness.graph.layers import WeightedLayer

LARGEST_LEVEL = 64  # 2 × 255 × 64 fits in 16 bits
LARGEST_BIAS = 2**30
DAMPING_OWN, DAMPING_MEAN = 0.02, 0.002  # the moments come from few samples
BLOCK = 64


def weight_scale(layer: WeightedLayer, input_scale: float) -> Array:
    """A channel with tiny weights gets a coarser scale, where its bias would overflow 32 bits."""
    largest = np.abs(layer.weight.reshape(len(layer.weight), -1)).max(1)
    scale = np.maximum(largest / LARGEST_LEVEL, np.abs(layer.bias) / (input_scale * LARGEST_BIAS))
    return np.maximum(scale, 1e-20).astype(np.float32)


def round_nearest(layer: WeightedLayer, scale: Array) -> Array:
    return np.rint(layer.weight / layer.per_output(scale)).astype(np.int8)


def feedback_matrix(moments: Array) -> tuple[Array, Array]:
    """The order in which to round the inputs, and how much of each one's error the later ones take up."""
    power = np.diag(moments)
    order = np.argsort(-power, kind="stable")
    backwards = moments[np.ix_(order[::-1], order[::-1])]
    damping = DAMPING_OWN * power + DAMPING_MEAN * power.mean() + 1e-20
    backwards[np.diag_indices_from(backwards)] += damping[order[::-1]]
    upper = scipy.linalg.cholesky(backwards, lower=True, overwrite_a=True, check_finite=False)[::-1, ::-1]
    return order, np.ascontiguousarray((upper / np.diag(upper)).T)


def round_with_feedback(layer: WeightedLayer, scale: Array, order: Array, feedback: Array) -> Array:
    """Each weight also makes up for the errors before it, as far as the inputs are correlated.

    This is the method of GPTQ (Frantar and others, 2022), in its Cholesky form.
    """
    exact = (layer.weight.reshape(len(scale), -1) / scale[:, None]).T[order]
    errors, levels = np.zeros_like(exact), np.zeros(exact.shape, np.int8)
    for start in range(0, len(exact), BLOCK):
        aims = exact[start : start + BLOCK] + feedback[start : start + BLOCK, :start] @ errors[:start]
        for row, aim in enumerate(aims, start):
            wanted = aim + feedback[row, start:row] @ errors[start:row]
            rounded = np.rint(wanted).clip(-LARGEST_LEVEL, LARGEST_LEVEL)
            levels[order[row]], errors[row] = rounded, exact[row] - rounded
    return levels.T.reshape(layer.weight.shape)


def corrected_bias(layer: WeightedLayer, levels: Array, scale: Array, input_mean: Array) -> Array:
    """Takes out the shift that rounding causes in the mean of each output."""
    lost = (layer.weight - levels * layer.per_output(scale)) * layer.per_input(input_mean)
    return (layer.bias + lost.reshape(len(lost), -1).sum(1)).astype(np.float32)
