"""Loops that turn logits into probabilities, and that take logarithms of them and rescale them."""

import math
from typing import Any

import numpy as np

from calibrant._base.types import Array, read_only
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import LANES, as_lanes, larger, leading, load, prefetch, smaller, store, total, where
from calibrant._kernels.rows import row_maximum
from calibrant._kernels.simd import exp_below_zero, like, log, logistic, multiply_add

FEW_CLASSES = 64  # Up to here, each lane is a row.
_LEAST_GAP = 1e-15  # However small beta is, rounding must not tie another class with the top one.

_SMALLEST, _LARGEST = float(np.finfo(np.float64).tiny), 1 - 2.0**-53
_CELLS_PER_TILE = 4096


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


@kernel
def log_of_mixture(values: Array, scale: float, shift: float, out: Array) -> None:
    """ln(scale * value + shift); -inf where that is not above 0."""
    for i in range(0, out.size, LANES):
        mixed = as_lanes(load(values, (i,), out.size - i), np.float64) * scale + shift
        store(out, (i,), out.size - i, log(larger(mixed, 0)))


@kernel
def log_odds(probabilities: Array, out: Array) -> None:
    for i in range(0, out.size, LANES):
        p = larger(as_lanes(load(probabilities, (i,), out.size - i), np.float64), 0)
        store(out, (i,), out.size - i, where(p < 1, log(p / (1 - p)), np.inf))


@kernel
def count_outside(values: Array, low: float, high: float) -> int:
    """Of a flat array. NaN is outside."""
    least, most, count = like(low, values[0]), like(high, values[0]), np.int32(0)
    for i in range(values.size):
        count = np.int32(count + np.int32(not ((values[i] >= least) & (values[i] <= most))))
    return int(count)


@kernel
def count_unnormalised(probabilities: Array, slack: float) -> int:
    count = 0
    for i in range(len(probabilities)):
        excess = like(-1, probabilities[0, 0])
        for k in range(probabilities.shape[1]):
            excess += probabilities[i, k]
        count += abs(excess) > slack
    return count


@kernel
def keep_from_certainty(values: Array) -> None:
    for i in range(values.size):
        values[i] = min(max(values[i], _SMALLEST), _LARGEST)


@kernel
def rescale(probabilities: Array, ratios: Array, out: Array) -> None:
    """Multiply each class by its ratio, and bring each row's sum back to 1. No class is read as impossible."""
    for i in range(len(out)):
        row_sum = 0.0
        for k in range(ratios.size):
            row_sum += max(np.float64(probabilities[i, k]), _SMALLEST) * ratios[k]
        if ratios.size <= LANES:  # A store of only some lanes is slow.
            for k in range(ratios.size):
                out[i, k] = max(np.float64(probabilities[i, k]), _SMALLEST) * ratios[k] / row_sum
            continue
        for k in range(0, ratios.size, LANES):
            count = ratios.size - k
            own = larger(_SMALLEST, as_lanes(load(probabilities, (i, k), count), out))
            store(out, (i, k), count, own * load(ratios, (k,), count) * (1 / row_sum))


@kernel
def share_the_rest(probabilities: Array, tops: Array, confidence: Array) -> None:
    """Give each row's top class its `confidence`, and the others the rest in their old proportions.

    Those are evened out just enough to keep the top class on top, which is possible above 1 / K.
    """
    n, classes = probabilities.shape
    even = 1 / (classes - 1)
    for i in range(n):
        probabilities[i, tops[i]] = rest = scale = kept = 0.0
        for k in range(classes):
            rest += probabilities[i, k]
        left = 1 - confidence[i]
        if rest > 1e-300:
            excess = row_maximum(probabilities, i) / rest - even
            room = max(confidence[i] / left * (1 - 1e-9) - even, 0.0)
            kept = room / excess if excess > room else 1.0
            scale = left * kept / rest
        for k in range(classes):
            probabilities[i, k] = scale * probabilities[i, k] + left * (1 - kept) * even
        probabilities[i, tops[i]] = confidence[i]


@kernel
def mixture_pass(parts: Array, mixture: Array, weights: Array | None, slopes: Array) -> float:
    """The weighted sum of ln(parts @ mixture) over rows. Its gradient is added to `slopes`."""
    n, width = parts.shape
    rows, logs = max(_CELLS_PER_TILE // width, 1), as_lanes(0, np.float64)
    mixed = np.ones(rows + LANES)
    for first in range(0, n, rows):
        size = min(rows, n - first)
        for j in range(size):
            chance = 1e-300
            for k in range(width):
                chance = multiply_add(np.float64(parts[np.uint64(first + j), k]), mixture[k], chance)
            mixed[j] = chance
        for j in range(0, size, LANES):
            chances = load(mixed, (j,), LANES)
            weight = as_lanes(1, mixed) if weights is None else load(weights, (first + j,), size - j)
            logs += where(leading(size - j), weight * log(chances), 0)
            store(mixed, (j,), LANES, weight / chances)
        for j in range(size):
            share = mixed[j]
            for k in range(width):
                slopes[k] = multiply_add(np.float64(parts[np.uint64(first + j), k]), share, slopes[k])
    return float(total(logs))
