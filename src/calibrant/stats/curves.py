"""Smooth calibration curves: the Gaussian kernel behind SmoothECE, and the lowess fit behind the ICI."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant._base.types import Array, read_only
from calibrant._kernels.jit import map_spans
from calibrant._kernels.ranks import local_lines, spread_residuals
from calibrant.data.rows import Levels, Pairs

_CELLS = 8192
_COARSE_CELLS, _COARSE_FROM = 1024, 0.005  # A kernel this wide is evaluated well enough on fewer cells.
_DECAY = -((np.pi * np.arange(_CELLS + 1)) ** 2) / 2
_NEGLIGIBLE = 1e-13

SPAN = 2 / 3
_ANCHORS = np.linspace(0, 1, 101)
_SLACK = 1e-9  # Cumulative weights carry rounding.


def smooth_ece(levels: Levels) -> float:
    return _fixed_point(_grid(*levels) / (levels.zeros.sum() + levels.ones.sum()))


def smooth_ece_of_rows(pairs: Pairs) -> float:
    """The same value, without sorting."""
    if pairs.weights is None:
        return _fixed_point(_grid(pairs.values, None, pairs.outcomes) / len(pairs))
    ones = pairs.weights * pairs.outcomes
    return smooth_ece(Levels(pairs.values, pairs.weights - ones, ones))


def _grid(values: Array, zeros: Array | None, ones: Array) -> Array:
    def span(start: int, stop: int) -> Array:
        grid, rows = np.zeros(_CELLS + 1), slice(start, stop)
        spread_residuals(read_only(values[rows]), None if zeros is None else zeros[rows], read_only(ones[rows]), grid)
        return grid

    return np.asarray(sum(map_spans(span, len(values), 2, most=4)))


def _fixed_point(grid: Array) -> float:
    """The bandwidth that equals the error at that bandwidth. The error never rises with the bandwidth."""
    # Reflecting makes the grid periodic, so that smoothing only damps its spectrum.
    mirrored = np.concatenate([grid, grid[-2:0:-1]])
    mirrored[[0, _CELLS]] *= 2
    spectrum = np.fft.rfft(mirrored).real

    def error(bandwidth: float, cells: int) -> float:
        kept = min(int(3 / bandwidth), cells) + 1  # Later terms are damped below 1e-19.
        damped = spectrum[:kept] * np.exp(_DECAY[:kept] * bandwidth**2)
        return max(float(np.abs(np.fft.irfft(damped, 2 * cells)).sum()) / 2, _NEGLIGIBLE)

    first = error(_COARSE_FROM, _COARSE_CELLS)
    cells, first = (_COARSE_CELLS, first) if first > _COARSE_FROM else (_CELLS, error(_COARSE_FROM, _CELLS))
    # Secant steps on a log scale, where the error is nearly straight. Each guess and its error bracket the answer.
    low, high, guess, slope = math.log(_NEGLIGIBLE), 0.0, math.log(_COARSE_FROM), -1.0
    found = math.log(first)
    for _ in range(60):
        low, high = max(low, min(guess, found)), min(high, max(guess, found))
        if high - low < 1e-8:
            break
        step = guess - (found - guess) / slope
        step = step if low <= step <= high else (low + high) / 2
        then = math.log(error(math.exp(step), cells))
        guess, found, slope = step, then, min((then - found) / (step - guess), 0) - 1
    return math.exp(found) if found > math.log(2 * _NEGLIGIBLE) else 0.0


def kernel_weights(at: Array, values: Array, bandwidth: float) -> Array:
    """`[point, value]`: the density at each point of the reflected kernel about each value."""
    images = (shift + sign * values for shift in (-2, 0, 2) for sign in (-1, 1))
    bells = sum(np.exp(-(((at[:, None] - image) / bandwidth) ** 2) / 2) for image in images)
    return np.asarray(bells / (bandwidth * math.sqrt(2 * math.pi)))


@dataclass(frozen=True)
class CurveDistance:
    """The mean (ICI), median, 90th percentile and maximum of |smoothed outcome - value| over rows."""

    value: float
    e50: float
    e90: float
    emax: float
    smoother: str


def curve_distance(levels: Levels, span: float = SPAN) -> CurveDistance:
    """For few levels, or condensed ones: the work is their number times that of the anchors."""
    return distance_from(levels, _lowess(levels, span), f"lowess, span {span:.3g}, no robustness steps")


def distance_from(levels: Levels, smoothed: Array, smoother: str) -> CurveDistance:
    weight, distance = levels.zeros + levels.ones, np.abs(smoothed - levels.values)
    order = np.argsort(distance)
    reached = np.cumsum(weight[order])
    e50, e90 = distance[order[np.searchsorted(reached, np.array([0.5, 0.9]) * reached[-1] * (1 - _SLACK))]].tolist()
    return CurveDistance(float(distance @ weight / reached[-1]), e50, e90, float(distance.max()), smoother)


def _lowess(levels: Levels, span: float) -> Array:
    """Tricube-weighted lines at anchors spread by value and by rank, joined by straight lines."""
    values, total = levels.values, levels.zeros.sum() + levels.ones.sum()
    weight, ones = (levels.zeros + levels.ones) / total, levels.ones / total
    reached = np.cumsum(weight)
    by_value = np.searchsorted(values, values[0] + _ANCHORS * (values[-1] - values[0]))
    rows = np.concatenate([by_value, by_value[1:] - 1, np.searchsorted(reached, _ANCHORS[::2] - _SLACK)])
    anchors = np.unique(values[rows.clip(0, len(values) - 1)])
    # The window about an anchor is the narrowest that holds `span` of the weight.
    ends = np.searchsorted(reached, reached - weight + span - _SLACK)
    right = values[ends[ends < len(values)]]
    left = values[: len(right)]
    nearest = (np.searchsorted(left + right, 2 * anchors) - np.array([[1], [0]])).clip(0, len(right) - 1)
    radius = np.maximum(anchors - left[nearest], right[nearest] - anchors).min(axis=0)

    heights = np.empty(len(anchors))
    local_lines(values, weight, ones, anchors, np.maximum(radius, 1e-100), heights)
    return np.asarray(np.interp(values, anchors, heights))
