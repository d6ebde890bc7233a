"""Turn logits into probabilities."""

import math
from typing import Any

import numpy as np

from calibrant.kernels.jit import Array, kernel, read_only, step
from calibrant.kernels.lanes import LANES, as_lanes, larger, leading, load, prefetch, smaller, store, total, where
from calibrant.kernels.rows import row_maximum
from calibrant.kernels.simd import exp_below_zero, logistic

FEW_CLASSES = 64  # Up to here, each lane is a row.
_LEAST_GAP = 1e-15  # However small beta is, rounding must not tie another class with the top one.


def softmax(logits: Array, out: Array, beta: float = 1.0, limit: float = math.inf) -> Array:
    """Of beta times each row, in the precision of `out`. No logit is read as more than `limit` below its row's top."""
    if logits.shape[1] <= FEW_CLASSES:
        _softmax_columns(read_only(logits).T, np.empty((logits.shape[1], LANES), out.dtype), beta, limit, out)
    else:
        _softmax_rows(read_only(logits), beta, limit, out)
    return out


@step
def load_tile(columns: Array, i: int, tile: Array) -> Any:
    """Copy the rows from `i` on into `tile[class, lane]`, and give the largest of each."""
    top = as_lanes(-np.inf, tile)
    for k in range(len(columns)):
        scores = as_lanes(load(columns, (k, i), columns.shape[1] - i), tile)
        store(tile, (k, 0), LANES, scores)
        top = larger(scores, top)
    return top


@step
def _terms(below: Any, beta: float, limit: float) -> Any:
    """Subtracting the top before scaling keeps close logits apart and large ones finite."""
    return exp_below_zero(where(below < 0, smaller(larger(below, -limit) * beta, -_LEAST_GAP), 0))


@kernel
def _softmax_rows(logits: Array, beta: float, limit: float, out: Array) -> None:
    n, classes = logits.shape
    for i in range(n):
        top, sums = row_maximum(logits, i), as_lanes(0, np.float64)
        for k in range(0, classes, LANES):
            prefetch(logits, (i + 1, k))
            terms = _terms(as_lanes(load(logits, (i, k), classes - k), out) - top, beta, limit)
            store(out, (i, k), classes - k, terms)
            sums += terms if classes - k >= LANES else where(leading(classes - k), terms, 0)
        share = 1 / total(sums)
        for k in range(0, classes, LANES):
            store(out, (i, k), classes - k, load(out, (i, k), classes - k) * share)


@kernel
def _softmax_columns(columns: Array, tile: Array, beta: float, limit: float, out: Array) -> None:
    classes, n = columns.shape
    for i in range(0, n, LANES):
        top, sums = load_tile(columns, i, tile), as_lanes(0, tile)
        for k in range(classes):
            terms = _terms(load(tile, (k, 0), LANES) - top, beta, limit)
            store(tile, (k, 0), LANES, terms)
            sums += terms
        share = 1 / sums
        for k in range(classes):
            store(tile, (k, 0), LANES, load(tile, (k, 0), LANES) * share)
            if n - i >= LANES:  # A loop of known length is unrolled.
                for j in range(LANES):
                    out[np.uint64(i + j), k] = tile[k, j]
            else:
                for j in range(n - i):
                    out[i + j, k] = tile[k, j]


@kernel
def sigmoid(logits: Array, out: Array) -> None:
    """Into float64, which keeps logits up to 36 apart from certainty."""
    for i in range(0, out.size, LANES):
        store(out, (i,), out.size - i, logistic(as_lanes(load(logits, (i,), out.size - i), out)))
