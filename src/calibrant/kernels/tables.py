"""Loops of the maps that are tables."""

import numpy as np

from calibrant.kernels.jit import Array, kernel
from calibrant.kernels.lanes import LANES, as_lanes, larger, load, smaller, store, where

_TILE = 512


@kernel
def look_up(edges: Array, heights: Array, values: Array, out: Array) -> None:
    """heights[count_below(edges, values)], by trying every edge, which is faster where they are few."""
    for i in range(0, values.size, LANES):
        value = smaller(larger(as_lanes(load(values, (i,), values.size - i), out), 0), 1)
        height = as_lanes(heights[0], out)
        for m in range(edges.size):
            height = where(value > edges[m], heights[m + 1], height)
        store(out, (i,), values.size - i, height)


@kernel
def count_below(edges: Array, values: Array, out: Array) -> None:
    """How many of the rising `edges` are below each probability. Bisecting many at once needs no branch."""
    for first in range(0, values.size, _TILE):
        start, stop = np.uint64(first), np.uint64(min(first + _TILE, values.size))
        for i in range(start, stop):
            out[i] = 0
        left = edges.size
        while left:
            stride = (left + 1) // 2
            for i in range(start, stop):
                out[i] += stride * (edges[np.uint64(min(out[i] + stride, edges.size) - 1)] < min(max(values[i], 0), 1))
            left //= 2
        for i in range(start, stop):
            out[i] = min(out[i], edges.size)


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
