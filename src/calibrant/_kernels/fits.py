"""One pass of a fit: of a temperature, of a logistic map, or of vector and matrix scaling.

A temperature's pass gives the moments of each row's gaps below its largest logit, under softmax(beta z).
Gaps are cut at `limit` and multiplied by `beta`, so no power of one overflows whatever the logits' scale.
The kernels fill `sums`, which start at 0: weight, squared weight, the label's gap (unscaled), and the scaled gaps'
mean, variance and third central moment. Rows with a negative label are skipped. A bad row leaves a NaN.
The logistic maps of a probability p read its log-odds, or u = ln p and v = -ln(1 - p).
"""

from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import (
    LANES,
    as_lanes,
    larger,
    largest,
    leading,
    load,
    prefetch,
    smaller,
    store,
    total,
    where,
)
from calibrant._kernels.rows import row_maximum
from calibrant._kernels.simd import exp_below_zero, like, log, logistic
from calibrant._kernels.softmax import load_tile

_CHUNK = 64 * LANES  # Sums run in the scores' own precision over this many values, then carry into float64.
_AHEAD = 2048  # How many scores ahead to ask memory for.
_VANISHED = 800.0  # exp(-800) is 0 in either precision. Cutting here keeps 0 * inf out of the sums.

_NEGLIGIBLE = -50.0  # Smaller terms could become subnormal, which slows the products that follow.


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


@step
def _cut(odds: Array, i: int, limit: float) -> Any:
    return smaller(larger(as_lanes(load(odds, (i,), odds.size - i), np.float64), -limit), limit)


@step
def _features(odds: Any) -> tuple[Any, Any]:
    tail = log(1 + exp_below_zero(smaller(odds, 0 - odds)))
    return smaller(odds, 0) - tail, larger(odds, 0) + tail


@kernel
def beta_features(odds: Array, u: Array, v: Array) -> None:
    for i in range(0, odds.size, LANES):
        low, high = _features(load(odds, (i,), odds.size - i))
        store(u, (i,), odds.size - i, low)
        store(v, (i,), odds.size - i, high)


@kernel
def platt_map(odds: Array, limit: float, slope: float, intercept: float, out: Array) -> None:
    for i in range(0, odds.size, LANES):
        store(out, (i,), odds.size - i, logistic(slope * _cut(odds, i, limit) + intercept))


@kernel
def beta_map(odds: Array, limit: float, a: float, b: float, c: float, out: Array) -> None:
    for i in range(0, odds.size, LANES):
        u, v = _features(_cut(odds, i, limit))
        store(out, (i,), odds.size - i, logistic(a * u + b * v + c))


@kernel
def logistic_pass(
    us: Array, vs: Array, outcomes: Array, weights: Array | None, targets: Array, theta: Array, sums: Array
) -> None:
    """For sigmoid(theta . (u, v, 1)) against `targets[outcome]`: the loss, its gradient and half its Hessian."""
    loss = gu = gv = g = huu = huv = hu = hvv = hv = h = as_lanes(0, np.float64)
    for i in range(0, us.size, LANES):
        count = us.size - i
        u, v, target = load(us, (i,), count), load(vs, (i,), count), as_lanes(targets[0], us)
        weight = as_lanes(1, us) if weights is None else load(weights, (i,), count)
        if count < LANES:
            u, v, weight = where(leading(count), u, 0), where(leading(count), v, 0), where(leading(count), weight, 0)
        target = where(load(outcomes, (i,), count) > 0, targets[1], target)
        z = theta[0] * u + theta[1] * v + theta[2]
        small = exp_below_zero(smaller(z, 0 - z))
        large = 1 / (1 + small)
        loss += weight * (log(1 + small) + z * (where(z < 0, 0 - target, 1 - target)))
        error, curve = weight * (where(z < 0, small * large, large) - target), weight * small * large * large
        gu, gv, g = gu + error * u, gv + error * v, g + error
        huu, huv, hu = huu + curve * u * u, huv + curve * u * v, hu + curve * u
        hvv, hv, h = hvv + curve * v * v, hv + curve * v, h + curve
    for place, lanes in enumerate((loss, gu, gv, g, huu, huv, hu, hvv, hv, h)):
        sums[place] = total(lanes)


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
