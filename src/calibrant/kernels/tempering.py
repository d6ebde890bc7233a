"""A pass of a temperature fit: the moments of each row's gaps below its largest logit, under softmax(beta z).

Gaps are cut at `limit` and multiplied by `beta`, so no power of one overflows whatever the logits' scale.
The kernels fill `sums`, which start at 0: weight, squared weight, the label's gap (unscaled), and the scaled gaps'
mean, variance and third central moment. Rows with a negative label are skipped. A bad row leaves a NaN.
"""

from typing import Any

import numpy as np

from calibrant.kernels.jit import Array, kernel, step
from calibrant.kernels.lanes import LANES, as_lanes, larger, largest, leading, load, prefetch, smaller, total, where
from calibrant.kernels.rows import row_maximum
from calibrant.kernels.simd import exp_below_zero
from calibrant.kernels.softmax import load_tile

_CHUNK = 64 * LANES  # Sums run in the scores' own precision over this many values, then carry into float64.
_AHEAD = 2048  # How many scores ahead to ask memory for.
_VANISHED = 800.0  # exp(-800) is 0 in either precision. Cutting here keeps 0 * inf out of the sums.


@step
def _with_powers(parts: Any, scaled: Any, terms: Any) -> Any:
    once = terms * scaled
    twice = once * scaled
    return parts[0] + terms, parts[1] + once, parts[2] + twice, parts[3] + twice * scaled


@step
def _central(weight: Any, first: Any, second: Any, third: Any) -> tuple[Any, Any, Any]:
    share = 1 / weight
    mean, square = (0 - first) * share, second * share
    return mean, square - mean * mean, (0 - third) * share - mean * (3 * square - 2 * mean * mean)


@kernel
def tempered_rows(scores: Array, labels: Array, weights: Array | None, beta: float, limit: float, sums: Array) -> None:
    """For many classes: the lanes run along each row."""
    n, classes = scores.shape
    whole, floor, zero = classes - classes % LANES, -min(beta * limit, _VANISHED), as_lanes(0, scores)
    following, in_rest = row_maximum(scores, 0), leading(classes - whole)
    for i in range(n):
        # The next row's maximum is taken in the same loop, so memory and arithmetic overlap.
        top, ahead = following, min(i + 1, n - 1)
        high = where(in_rest, load(scores, (ahead, whole), classes - whole), -np.inf)
        scaled = larger(floor, where(in_rest, load(scores, (i, whole), classes - whole) - top, 0) * beta)
        parts = _with_powers((zero, zero, zero, zero), scaled, where(in_rest, exp_below_zero(scaled), 0))
        mass = first = second = third = 0.0
        for start in range(0, whole, _CHUNK):
            for k in range(start, min(start + _CHUNK, whole), LANES):
                prefetch(scores, (ahead, k + _AHEAD))
                high = larger(high, load(scores, (ahead, k), LANES))
                scaled = larger(floor, (load(scores, (i, k), LANES) - top) * beta)
                parts = _with_powers(parts, scaled, exp_below_zero(scaled))
            mass, first = mass + total(parts[0]), first + total(parts[1])
            second, third = second + total(parts[2]), third + total(parts[3])
            parts = zero, zero, zero, zero
        following = largest(high)
        if labels[i] >= 0:
            weight = 1.0 if weights is None else weights[i]
            gap = min(np.float64(top) - np.float64(scores[i, labels[i]]), limit)
            mean, variance, skew = _central(mass, first, second, third)
            for place, value in enumerate((1.0, weight, gap, mean, variance, skew)):
                sums[place] += weight * value


@kernel
def tempered_columns(
    columns: Array, tile: Array, labels: Array, weights: Array | None, beta: float, limit: float, sums: Array
) -> None:
    """For few classes: each lane is a row. `tile[class, lane]` is work space."""
    classes, n = columns.shape
    floor, zero = -min(beta * limit, _VANISHED), as_lanes(0, tile)
    mass = squared = gaps = means = variances = skews = as_lanes(0, sums)
    for i in range(0, n, LANES):
        top, label = load_tile(columns, i, tile), as_lanes(load(labels, (i,), n - i), np.int32)
        parts, picked = (zero, zero, zero, zero), zero
        for k in range(classes):
            prefetch(columns, (k, i + 8 * LANES + k * LANES // classes))
            scores = load(tile, (k, 0), LANES)
            scaled, picked = larger(floor, (scores - top) * beta), where(label == k, scores, picked)
            parts = _with_powers(parts, scaled, exp_below_zero(scaled))
        mean, variance, skew = _central(*parts)
        is_kept = (label >= 0) & leading(n - i)
        weight = where(is_kept, as_lanes(1, sums) if weights is None else load(weights, (i,), n - i), 0)
        mass, squared = mass + weight, squared + weight * weight
        gaps += weight * where(is_kept, smaller(limit, as_lanes(top, sums) - picked), 0)
        means += weight * where(is_kept, mean, 0)
        variances += weight * where(is_kept, variance, 0)
        skews += weight * where(is_kept, skew, 0)
    for place, lanes in enumerate((mass, squared, gaps, means, variances, skews)):
        sums[place] = total(lanes)
