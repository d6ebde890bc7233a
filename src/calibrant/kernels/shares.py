"""Loops over blocks of probabilities."""

import numpy as np

from calibrant.kernels.jit import Array, kernel
from calibrant.kernels.lanes import LANES, as_lanes, leading, load, store, total, where
from calibrant.kernels.rows import row_maximum
from calibrant.kernels.simd import like, log, multiply_add

_SMALLEST, _LARGEST = float(np.finfo(np.float64).tiny), 1 - 2.0**-53
_CELLS_PER_TILE = 4096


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
        for k in range(ratios.size):
            out[i, k] = max(np.float64(probabilities[i, k]), _SMALLEST) * ratios[k]
        share = 1 / row_sum
        for k in range(ratios.size):
            out[i, k] *= share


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
