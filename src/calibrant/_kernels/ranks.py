"""Loops over rows in order of their value: ties, isotonic fits, smooth curves and look-up tables."""

from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import LANES, as_lanes, larger, load, on_stack, smaller, store, where
from calibrant._kernels.simd import exp_below_zero, multiply_add

_TILE = 1024
_SWEEPS = 4  # Each leaves about a third of the runs.


@kernel
def pool_ties(values: Array, outcomes: Array, weights: Array | None, out: Array) -> int:
    """Merge sorted rows of equal value. Fills `out` with (value, weight of 0s, weight of 1s); returns the count."""
    last = -1
    previous, zeros, ones = -1.0, 0.0, 0.0
    for i in range(values.size):
        is_new = values[i] != previous
        previous = values[i]
        last += is_new
        weight = 1.0 if weights is None else weights[i]
        carried = 1.0 - is_new
        zeros = zeros * carried + weight * (1 - outcomes[i])
        ones = ones * carried + weight * outcomes[i]
        out[0, last], out[1, last], out[2, last] = previous, zeros, ones
    return last + 1


@kernel
def concordant_weight(zeros: Array, ones: Array) -> float:
    """The weight of (0, 1) pairs in which the 1 ranks higher; ties count half."""
    below = total = 0.0
    for i in range(zeros.size):
        total += ones[i] * (below + zeros[i] / 2)
        below += zeros[i]
    return total


def pool_adjacent_violators(zeros: Array, ones: Array) -> tuple[Array, Array, Array]:
    """Isotonic regression: each block's end (exclusive), and its weights of 0s and of 1s."""
    ends, lows, highs = np.empty(zeros.size, np.int64), np.empty(zeros.size), np.empty(zeros.size)
    count = _pool_blocks(zeros, ones, ends, lows, highs)
    return ends[:count], lows[:count], highs[:count]


@kernel
def _pool_blocks(zeros: Array, ones: Array, ends: Array, lows: Array, highs: Array) -> int:
    count: Any = np.int64(0)  # A literal would have its callee compiled twice.
    for start in range(0, zeros.size, _TILE):
        size = min(_TILE, zeros.size - start)
        for j in range(np.uint64(size)):
            source, target = np.uint64(start) + j, np.uint64(count) + j
            ends[target], lows[target], highs[target] = source + 1, zeros[source], ones[source]
        for _ in range(_SWEEPS):
            size = _pool_falling_runs(ends, lows, highs, count, size)
        for i in range(count, count + size):
            end, low, high = ends[i], lows[i], highs[i]
            while count and highs[count - 1] * low >= high * lows[count - 1]:
                count -= 1
                low += lows[count]
                high += highs[count]
            ends[count], lows[count], highs[count] = end, low, high
            count += 1
    return int(count)


@step
def _pool_falling_runs(ends: Array, lows: Array, highs: Array, start: int, size: int) -> int:
    """Merge, in place, each run in which the rate of 1s never rises; returns how many are left.

    Such a run lies within one block of the fit, and finding it needs no branch that could be mispredicted.
    """
    last = np.uint64(start)
    low, high = before_low, before_high = lows[last], highs[last]
    for i in range(np.uint64(start + 1), np.uint64(start + size)):
        rises = before_high * lows[i] < highs[i] * before_low
        before_low, before_high = lows[i], highs[i]
        last += np.uint64(rises)
        carried = np.float64(not rises)
        low, high = multiply_add(low, carried, before_low), multiply_add(high, carried, before_high)
        ends[last], lows[last], highs[last] = ends[i], low, high
    return int(np.int64(last)) - start + 1


@kernel
def summed_precision(zeros: Array, ones: Array) -> float:
    """The sum over the 1s of the share of 1s among the rows that rank at least as high."""
    found = flagged = total = 0.0
    for j in range(zeros.size):
        i = np.uint64(zeros.size - 1 - j)
        found += ones[i]
        flagged += zeros[i] + ones[i]
        total += ones[i] * found / flagged
    return total


@kernel
def walk_residuals(values: Array, zeros: Array, ones: Array, bandwidth: float) -> tuple[float, float, float]:
    """The running sum of residuals at its least and greatest, and the sum of all r r' exp(-distance / bandwidth)."""
    decays, residuals = on_stack(_TILE, np.float64), on_stack(_TILE, np.float64)
    running = least = greatest = decayed = pairs = 0.0
    rate = 1 / bandwidth
    for start in range(0, values.size, _TILE):
        size, base = np.uint64(min(_TILE, values.size - start)), np.uint64(start)
        for j in range(size):
            residuals[j] = ones[base + j] * (1 - values[base + j]) - zeros[base + j] * values[base + j]
        decays[0] = exp_below_zero((values[max(start - 1, 0)] - values[start]) * rate)
        for j in range(size - np.uint64(1)):
            decays[j + np.uint64(1)] = exp_below_zero((values[base + j] - values[base + j + np.uint64(1)]) * rate)
        for j in range(size):
            residual = residuals[j]
            running += residual
            least, greatest = min(least, running), max(greatest, running)
            decayed = multiply_add(decayed, decays[j], residual)
            pairs += residual * (2 * decayed - residual)
    return least, greatest, pairs


@kernel
def run_moments(values: Array, weights: Array, bounds: Array, out: Array) -> None:
    """For each run of rows between two bounds, the sums of w, w d and w d^2; d is the rise from its first value."""
    for run in range(bounds.size - 1):
        first = values[min(bounds[run], values.size - 1)]
        total = rise = square = 0.0
        for i in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            distance = values[i] - first
            total += weights[i]
            rise += weights[i] * distance
            square += weights[i] * distance * distance
        out[0, run], out[1, run], out[2, run] = total, rise, square


@kernel
def spread_residuals(values: Array, zeros: Array | None, ones: Array, grid: Array) -> None:
    """Share each residual between the two nearest points of a grid from 0 to 1. The values need no order.

    Without `zeros`, each row weighs 1 and `ones` is its outcome.
    """
    cells = grid.size - 1
    stride = np.uint64(-(-values.size // 4) | 1)
    for first in range(stride):
        # Four distant rows take turns, so that sorted rows do not each wait for the last one's store.
        for turn in range(np.uint64(4)):
            i = first + turn * stride
            if i < np.uint64(values.size):
                value, one = np.float64(values[i]), np.float64(ones[i])
                residual = one - value if zeros is None else one * (1 - value) - zeros[i] * value
                cell = min(int(value * cells), cells - 1)
                upper = residual * (value * cells - cell)
                grid[np.uint64(cell)] += residual - upper
                grid[np.uint64(cell + 1)] += upper


@kernel
def local_lines(values: Array, weights: Array, ones: Array, anchors: Array, radii: Array, out: Array) -> None:
    """At each anchor, the height of the least-squares line through the outcomes, with tricube weights."""
    for k in range(anchors.size):
        anchor, scale = anchors[k], 1 / radii[k]
        mass = hits = centre = leaning = square = 0.0
        for i in range(np.uint64(values.size)):
            offset = (values[i] - anchor) * scale
            near = 1 - abs(offset * offset * offset)
            near = near * near * near if near > 0 else 0.0
            mass += near * weights[i]
            hits += near * ones[i]
            centre += near * weights[i] * offset
            leaning += near * ones[i] * offset
            square += near * weights[i] * offset * offset
        spread = square * mass - centre * centre
        out[k] = (hits * square - centre * leaning) / spread if spread > 1e-10 * square * mass else hits / mass


@kernel
def look_up(edges: Array, heights: Array, values: Array, out: Array) -> None:
    """The height of each value's bin, by trying every edge, which is faster than a search where they are few."""
    for i in range(0, values.size, LANES):
        value = smaller(larger(as_lanes(load(values, (i,), values.size - i), out), 0), 1)
        height = as_lanes(heights[0], out)
        for m in range(edges.size):
            height = where(value > edges[m], heights[m + 1], height)
        store(out, (i,), values.size - i, height)


@kernel
def interpolate(knots: Array, heights: Array, places: Array, below: Array, out: Array) -> None:
    """Straight lines between the knots, of which `below` counts those below each place; level beyond the ends.

    np.interp would take each line's slope first, which overflows between knots near 1e-308.
    """
    for i in range(places.size):
        left, right = np.uint64(max(below[i] - 1, 0)), np.uint64(min(below[i], knots.size - 1))
        back = (knots[right] - places[i]) / (knots[right] - knots[left]) if left != right else 0.0
        out[i] = heights[right] - max(back, 0.0) * (heights[right] - heights[left])


@kernel
def isotonic_with_one_more_hit(weight: Array, hits: Array, corners: Array, out: Array) -> None:
    """out[i]: the isotonic fit at an added row of weight 1 and outcome 1 that follows the first i levels.

    `weight` and `hits` are cumulative sums from 0, and `corners` index their lower convex hull. The fit is the
    slope of the bridge from the points before the added row, moved by (-1, -1), to the hull after it.
    """
    x = y = -1.0
    j, last = 0, corners.size - 1
    for i in range(weight.size):
        run, rise = weight[corners[j]] - x, hits[corners[j]] - y
        if corners[j] <= i or (hits[i] - 1 - y) * run < rise * (weight[i] - 1 - x):
            x, y = weight[i] - 1, hits[i] - 1
            while j < last:
                here, ahead = corners[j], corners[j + 1]
                if here > i and (hits[ahead] - y) * (weight[here] - x) > (hits[here] - y) * (weight[ahead] - x):
                    break
                j += 1
        out[i] = min((hits[corners[j]] - y) / (weight[corners[j]] - x), 1.0)
