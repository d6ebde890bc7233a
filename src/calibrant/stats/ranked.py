"""Measures that need no bins: ranks, the isotonic fit, the kernel behind SmoothECE, and the lowess behind the ICI."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array, read_only
from calibrant._kernels.jit import map_spans
from calibrant._kernels.ranks import (
    concordant_weight,
    local_lines,
    pool_adjacent_violators,
    run_moments,
    spread_residuals,
    summed_precision,
    walk_residuals,
)
from calibrant.data.rows import Levels, Pairs
from calibrant.stats.totals import BinTotals

KERNEL_BANDWIDTH = 0.4

_FEW_LEVELS = 512
_RANK_CUTS, _FINE_RANK_CUTS, _EVEN_CUTS = np.linspace(0, 1, 33), np.linspace(0, 1, 2049), np.linspace(0, 1, 201)
# Cells are narrow in log-odds, and exactly 0 and exactly 1 each have their own.
_LOG_ODDS = np.concatenate([np.arange(-700, -37, 0.5), np.arange(-37, 37, 1 / 10)])
_CUTS = np.concatenate([[np.nextafter(0, 1)], 1 / (1 + np.exp(-_LOG_ODDS)), [1.0]])

_CELLS = 8192
_COARSE_CELLS, _COARSE_FROM = 1024, 0.005  # A kernel this wide is evaluated well enough on fewer cells.
_DECAY = -((np.pi * np.arange(_CELLS + 1)) ** 2) / 2
_NEGLIGIBLE = 1e-13

SPAN = 2 / 3
_ANCHORS = np.linspace(0, 1, 101)
_SLACK = 1e-9  # Cumulative weights carry rounding.


@dataclass(frozen=True)
class Decomposition:
    """The CORP decomposition of the binned probability's squared error: mcb - dsc + unc.

    Attributes:
        mcb: Miscalibration: what isotonic recalibration on these same rows would remove. Noise inflates it.
        dsc: Discrimination: how far the recalibrated values beat the base rate.
        unc: Uncertainty: the squared error of the base rate.
    """

    mcb: float
    dsc: float
    unc: float


def auroc(levels: Levels) -> float:
    """The chance that a 1 has a higher value than a 0, ties counting half. NaN with only one outcome."""
    pairs = float(levels.zeros.sum() * levels.ones.sum())
    return concordant_weight(levels.zeros, levels.ones) / pairs if pairs else math.nan


def average_precision(levels: Levels) -> float:
    """The mean over the 1s of the precision at their value, ties included. NaN without a 1."""
    positives = float(levels.ones.sum())
    return summed_precision(levels.zeros, levels.ones) / positives if positives else math.nan


class IsotonicFit(NamedTuple):
    """The blocks of the best rising fit: the least and greatest value in each, and its weights of 0s and of 1s."""

    low: Array
    high: Array
    zeros: Array
    ones: Array

    @property
    def frequency(self) -> Array:
        return np.asarray(self.ones / (self.zeros + self.ones))

    def decomposition(self, squared_error: float) -> Decomposition:
        zeros, ones = self.zeros.sum(), self.ones.sum()
        recalibrated = float(np.sum(self.zeros * self.frequency) / (zeros + ones))
        uncertainty = float(zeros * ones / (zeros + ones) ** 2)
        return Decomposition(max(squared_error - recalibrated, 0.0), max(uncertainty - recalibrated, 0.0), uncertainty)


def isotonic_fit(levels: Levels) -> IsotonicFit:
    ends, zeros, ones = pool_adjacent_violators(levels.zeros, levels.ones)
    # Copies let go of the kernel's arrays, which are as long as the levels.
    return IsotonicFit(levels.values[np.append(0, ends[:-1])], levels.values[ends - 1], zeros.copy(), ones.copy())


def decomposition(levels: Levels, squared_error: float) -> Decomposition:
    return isotonic_fit(levels).decomposition(squared_error)


class ResidualWalk(NamedTuple):
    """The extremes of the running sum of residuals, and the Laplace kernel's sum over all pairs of rows."""

    least: float
    greatest: float
    pair_sum: float

    def kernel_error(self, totals: BinTotals) -> float:
        """MMCE: each row is paired with itself too, so noise inflates it."""
        return math.sqrt(max(self.pair_sum, 0)) / float(totals.total)

    def squared_kernel_error(self, totals: BinTotals) -> float:
        """SKCE: distinct rows only, so it is unbiased and can be negative. NaN for one row."""
        pairs = float(totals.total**2 - totals.squared_weight.sum())
        is_defined = pairs > 0 and totals.rows.sum() > 1
        return (self.pair_sum - float(totals.squared_residual.sum())) / pairs if is_defined else math.nan


def residual_walk(levels: Levels, bandwidth: float = KERNEL_BANDWIDTH) -> ResidualWalk:
    return ResidualWalk(*walk_residuals(*levels, float(bandwidth)))


def moments_between(levels: Levels, bounds: Array) -> Array:
    """`[outcome, power, run]`: the weighted sums of each value's rise from the first in its run, to powers 0, 1, 2."""
    moments = np.empty((2, 3, len(bounds) - 1))
    for weights, out in zip((levels.zeros, levels.ones), moments, strict=True):
        run_moments(levels.values, weights, bounds, out)
    return moments


def coarsened(levels: Levels) -> Levels:
    """Neighbours merged at their mean value, leaving more levels than any isotonic fit or figure can tell apart."""
    values = levels.values
    if len(values) <= len(_FINE_RANK_CUTS):
        return Levels(*np.array(levels))
    bounds = np.sort(np.append(np.searchsorted(values, _EVEN_CUTS), (_FINE_RANK_CUTS * len(values)).astype(int)))
    bounds = bounds[np.append(True, bounds[1:] > bounds[:-1])]
    (zeros, rise_of_zeros, _), (ones, rise_of_ones, _) = moments_between(levels, bounds)
    return Levels(values[bounds[:-1]] + (rise_of_zeros + rise_of_ones) / (zeros + ones), zeros.copy(), ones.copy())


def condensed(levels: Levels) -> Levels:
    """In each cell, each outcome's rows become two points with the same weight, mean and variance.

    That leaves several hundred, on which quadratics sum exactly and smooth functions nearly so.
    The values rise but can repeat.
    """
    values = levels.values
    if len(values) <= _FEW_LEVELS:
        return Levels(*np.array(levels))
    first, last = np.searchsorted(_CUTS, values[[0, -1]], side="right")
    bounds = np.sort(np.append(np.searchsorted(values, _CUTS[first:last]), (_RANK_CUTS * len(values)).astype(int)))
    weight, rise, square = moments_between(levels, bounds).swapaxes(0, 1)
    outcome, run = np.nonzero(weight)
    weight = weight[outcome, run]
    mean = rise[outcome, run] / weight
    deviation = np.sqrt(np.maximum(square[outcome, run] / weight - mean**2, 0))
    points = (values[bounds[run]] + (mean + [[-1], [1]] * deviation)).reshape(-1).clip(0, 1)
    order = np.argsort(points)
    half, outcome = weight[order % len(weight)] / 2, outcome[order % len(weight)]
    return Levels(points[order], half * (1 - outcome), half * outcome)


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
