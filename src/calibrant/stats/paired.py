"""Differences in calibration between two models of the same independent, equally weighted rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import blocks
from calibrant.data.arrays import numbered
from calibrant.stats.intervals import GapSum, have_equal_weights, normal_quantile, student_quantile
from calibrant.stats.sample import RowSample
from calibrant.stats.totals import bin_numbers, ratio

_KNOTS = 6  # Of the hat functions, evenly from 0 to 1.


def are_plainly_paired(samples: Sequence[RowSample]) -> bool:
    """Whether each has every row, once, and all of one weight. Simulation supports these methods only there."""
    return all(
        own.clusters is None
        and own.places is not None
        and len(own.pairs) == own.n_places
        and have_equal_weights(own.totals)
        for own in samples
    )


def _aligned(sample: RowSample, per_row: Array) -> Array:
    """In the order that all the samples share."""
    if isinstance(sample.places, slice):
        return per_row
    aligned = np.empty_like(per_row)
    aligned[sample.places] = per_row
    return aligned


def _residuals(sample: RowSample) -> Array:
    return _aligned(sample, np.subtract(sample.pairs.outcomes, sample.pairs.values, dtype=np.float64))


class _Cells(NamedTuple):
    """The pairs of bins that hold rows, and each one's sum of the products of the two models' residuals."""

    first: Array
    second: Array
    products: Array


def paired_ece_difference(first: RowSample, second: RowSample, alpha: float) -> tuple[float, float, float]:
    """The first's ECE less the second's, and its interval."""
    z, n, n_bins = normal_quantile(alpha / 2), first.n_places, first.binning.n_bins
    mine, theirs = (_aligned(own, bin_numbers(own.pairs, own.binning)) for own in (first, second))
    codes, places = numbered(mine * n_bins + theirs, "n_bins")
    cells = _Cells(codes // n_bins, codes % n_bins, np.bincount(places, _residuals(first) * _residuals(second)))
    a, b = GapSum.of(first.totals), GapSum.of(second.totals)
    low = _lower_limit(a, GapSum.of(second.totals, with_neighbours=False), cells, z)
    high = -_lower_limit(b, GapSum.of(first.totals, False), _Cells(cells.second, cells.first, cells.products), z)
    # ECEs differ by at most the summed differences of their gaps, which is little for models that are much alike.
    shared = cells.products[cells.first == cells.second].sum()
    unshared = max(float((a.totals.squared_residual + b.totals.squared_residual).sum() - 2 * shared), 0)
    cap = float(np.abs(a.totals.residual - b.totals.residual).sum()) + z * z + z * math.sqrt(2 * unshared + z * z)
    value = float(a.plug_in - b.plug_in)
    return value / n, min(max(low, -cap), value) / n, max(min(high, cap), value) / n


def _lower_limit(a: GapSum, b: GapSum, cells: _Cells, z: float) -> float:
    """A's lower limit less B's upper one, with their two reaches joined by their correlation."""
    middle = float(b.upper(0))
    below = z * math.sqrt(a.variance)
    above = math.sqrt(max(float(b.upper(z) - middle - z * z / 2) ** 2 - z**4 / 4, 0))
    signs, slopes = ([np.sin(own.angle) for own in (a, b)], [ratio(np.cos(own.angle), own.scale) for own in (a, b)])
    covariance = (
        (signs[0][cells.first] * signs[1][cells.second]) @ cells.products
        - (signs[0] @ a.totals.residual) * (signs[1] @ b.totals.residual) / a.totals.total
        + (slopes[0][cells.first] * slopes[1][cells.second]) @ cells.products**2
    )
    correlation = float(ratio(covariance, np.sqrt(a.variance * b.variance)).clip(-1, 1))
    return float(a.cautious) - middle - math.sqrt(below**2 + above**2 - 2 * correlation * below * above + z**4 / 4)


def smooth_difference(first: RowSample, second: RowSample, alpha: float) -> tuple[float, float, float]:
    """The first's smooth squared error less the second's, without bias from noise, and its interval.

    That error is the sum, over overlapping hat functions h of the confidence, of E[h r]^2 / E[h]. No row jumps between
    hats as it does between bins, so the noise that two similar models share cancels.
    """
    n, both = first.n_places, (first, second)
    values, residuals = np.array([_aligned(own, own.pairs.values) for own in both]), np.array([*map(_residuals, both)])
    sums, products = np.zeros(4 * _KNOTS), np.zeros((4 * _KNOTS, 4 * _KNOTS))
    for rows in blocks(0, n, 4 * _KNOTS):
        hats = np.maximum(1 - np.abs(values[:, None, rows] * (_KNOTS - 1) - np.arange(_KNOTS)[:, None]), 0)
        terms = np.concatenate([hats * residuals[:, None, rows], hats]).reshape(4 * _KNOTS, -1)
        sums += terms.sum(axis=1)
        products += terms @ terms.T
    (residual, mass), (squared_residual, squared_mass) = sums.reshape(2, -1), products.diagonal().reshape(2, -1)
    others = mass - ratio(squared_mass, mass)  # The mass that a row finds in its hat, beside its own.
    sign = np.repeat([1.0, -1.0], _KNOTS) * (others > 0.5)
    weight, gap = ratio(sign, others), ratio(residual, mass)
    value = float(weight @ (residual**2 - squared_residual))
    slopes = np.concatenate([2 * sign * gap, -sign * gap**2])
    linear = slopes @ products @ slopes - (slopes @ sums) ** 2 / n
    quadratic = 2 * weight @ products[: 2 * _KNOTS, : 2 * _KNOTS] ** 2 @ weight
    degrees = max(float(np.einsum("mr,mr->m", residuals, residuals).min()), 3)
    half = student_quantile(alpha / 2, degrees) * math.sqrt(max(linear + quadratic, 0))
    return value / n, (value - half) / n, (value + half) / n
