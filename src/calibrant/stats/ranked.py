"""Measures that need the rows in order, and no bins."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.ranks import (
    concordant_weight,
    pool_adjacent_violators,
    run_moments,
    summed_precision,
    walk_residuals,
)
from calibrant.data.rows import Levels
from calibrant.stats.totals import BinTotals

KERNEL_BANDWIDTH = 0.4

_FEW_LEVELS = 512
_RANK_CUTS, _FINE_RANK_CUTS, _EVEN_CUTS = np.linspace(0, 1, 33), np.linspace(0, 1, 2049), np.linspace(0, 1, 201)
# Cells are narrow in log-odds, and exactly 0 and exactly 1 each have their own.
_LOG_ODDS = np.concatenate([np.arange(-700, -37, 0.5), np.arange(-37, 37, 1 / 10)])
_CUTS = np.concatenate([[np.nextafter(0, 1)], 1 / (1 + np.exp(-_LOG_ODDS)), [1.0]])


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
