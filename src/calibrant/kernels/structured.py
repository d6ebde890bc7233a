"""The loop of a vector or matrix scaling fit."""

import numpy as np

from calibrant.kernels.jit import Array, kernel
from calibrant.kernels.rows import row_maximum
from calibrant.kernels.simd import exp_below_zero, like

_NEGLIGIBLE = -50.0  # Smaller terms could become subnormal, which slows the products that follow.


@kernel
def softmax_errors(logits: Array, bias: Array, labels: Array, weights: Array) -> float:
    """Replace each row by its weight times (softmax(row + bias) - its label's indicator). Returns the summed NLL."""
    n, classes = logits.shape
    loss = 0.0
    for i in range(n):
        for k in range(classes):
            logits[i, k] += bias[k]
        top = row_maximum(logits, i)
        loss += weights[i] * (np.float64(top) - np.float64(logits[i, labels[i]]))
        for k in range(classes):
            logits[i, k] -= top
    flat = logits.reshape(-1)  # One long loop vectorises however few the classes are.
    for j in range(flat.size):
        flat[j] = exp_below_zero(max(flat[j], like(_NEGLIGIBLE, flat[j])))
    for i in range(n):
        total = 0.0
        for k in range(classes):
            total += logits[i, k]
        loss += weights[i] * np.log(total)
        scale = like(weights[i] / total, logits[i, 0])
        for k in range(classes):
            logits[i, k] *= scale
        logits[i, labels[i]] -= weights[i]
    return loss
