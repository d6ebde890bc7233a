"""Measures of bin totals. Each reduces the axis of bins and keeps any before it."""

import numpy as np

from calibrant._base.types import Array
from calibrant.stats.totals import BinTotals, ratio

_TINY = np.finfo(np.float64).tiny


def ece(totals: BinTotals) -> Array:
    return np.asarray(np.add.reduce(np.abs(totals.residual), -1) / (totals.total + _TINY))


def gaps(totals: BinTotals) -> Array:
    """Each bin's confidence minus its frequency: positive where the model says too much."""
    return ratio(-totals.residual, totals.weight)


def signed_gap(totals: BinTotals) -> Array:
    return ratio(-totals.residual.sum(axis=-1), totals.total)


def mce(totals: BinTotals) -> Array:
    return np.asarray(np.abs(gaps(totals)).max(axis=-1))


def overconfidence_error(totals: BinTotals) -> Array:
    return ratio((totals.expected_hits * np.maximum(gaps(totals), 0)).sum(axis=-1), totals.total)


def pair_weight(totals: BinTotals) -> Array:
    """The weight of the ordered pairs of different rows in each bin: N (N - 1) without weights."""
    pairs = totals.weight**2 - totals.squared_weight
    return np.where((totals.rows > 1) & (pairs > 1e-9 * totals.squared_weight), pairs, 0.0)


def debiased_mean_square(totals: BinTotals) -> Array:
    """An unbiased estimate of the mean squared gap, which can be negative. Bins of one row add 0."""
    squared_gaps = ratio(totals.residual**2 - totals.squared_residual, pair_weight(totals))
    return ratio((totals.weight * squared_gaps).sum(axis=-1), totals.total)


def rms_error(totals: BinTotals, debiased: bool = False) -> Array:
    if debiased:
        return np.asarray(np.sqrt(np.maximum(debiased_mean_square(totals), 0)))
    return np.asarray(np.sqrt(ratio((totals.weight * gaps(totals) ** 2).sum(axis=-1), totals.total)))
