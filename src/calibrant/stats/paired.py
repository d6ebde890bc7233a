"""Differences in calibration between two models of the same independent, equally weighted rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.hats import add_hat_products
from calibrant.data.arrays import numbered
from calibrant.stats.intervals import GapSum, have_equal_weights, normal_quantile, student_quantile
from calibrant.stats.sample import RowSample
from calibrant.stats.totals import BinTotals, bin_numbers, ratio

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


class Cells(NamedTuple):
    """The pairs of bins that hold rows, and each one's sum of the products of the two models' residuals."""

    first: Array
    second: Array
    products: Array


def paired_ece_difference(first: RowSample, second: RowSample, alpha: float) -> tuple[float, float, float]:
    """The first's ECE less the second's, and its interval."""
    n_bins = first.binning.n_bins
    mine, theirs = (_aligned(own, bin_numbers(own.pairs, own.binning)) for own in (first, second))
    codes, places = numbered(mine * n_bins + theirs, "n_bins")
    cells = Cells(codes // n_bins, codes % n_bins, np.bincount(places, _residuals(first) * _residuals(second)))
    return ece_difference_of(first.totals, second.totals, cells, alpha)


def ece_difference_of(first: BinTotals, second: BinTotals, cells: Cells, alpha: float) -> tuple[float, float, float]:
    """The same, from sums."""
    z, n, a, b = normal_quantile(alpha / 2), float(first.rows.sum()), GapSum.of(first), GapSum.of(second)
    low = _lower_limit(a, GapSum.of(second, with_neighbours=False), cells, z)
    high = -_lower_limit(b, GapSum.of(first, False), Cells(cells.second, cells.first, cells.products), z)
    # ECEs differ by at most the summed differences of their gaps, which is little for models that are much alike.
    shared = cells.products[cells.first == cells.second].sum()
    unshared = max(float((a.totals.squared_residual + b.totals.squared_residual).sum() - 2 * shared), 0)
    cap = float(np.abs(a.totals.residual - b.totals.residual).sum()) + z * z + z * math.sqrt(2 * unshared + z * z)
    value = float(a.plug_in - b.plug_in)
    return value / n, min(max(low, -cap), value) / n, max(min(high, cap), value) / n


def _lower_limit(a: GapSum, b: GapSum, cells: Cells, z: float) -> float:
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
    values = [_aligned(own, own.pairs.values) for own in (first, second)]
    return smooth_difference_of(hat_products(values, [_residuals(first), _residuals(second)]), alpha)


def hat_products(values: Sequence[Array], residuals: Sequence[Array]) -> Array:
    """The sums of the products of two models' terms: each one's hats times its residual, and then each one's hats."""
    table, products = np.zeros((_KNOTS - 1, _KNOTS - 1, 8, 8)), np.zeros((4 * _KNOTS, 4 * _KNOTS))
    add_hat_products(np.array(values, np.float64), np.array(residuals), table)
    first, second = np.indices(table.shape[:2])
    places = np.stack([first, second] * 2, axis=-1).repeat(2, axis=-1) + np.arange(8) // 2 * _KNOTS + np.arange(8) % 2
    np.add.at(products, (places[..., None], places[..., None, :]), table)
    return products + np.triu(products, 1).T


def smooth_difference_of(products: Array, alpha: float) -> tuple[float, float, float]:
    """The same as `smooth_difference`, from `hat_products`."""
    sums = products[-_KNOTS:].sum(axis=0)  # A model's hats add up to 1.
    n, squares = float(sums[-_KNOTS:].sum()), products.reshape(4, _KNOTS, 4, _KNOTS).sum(axis=(1, 3)).diagonal()[:2]
    (residual, mass), (squared_residual, squared_mass) = sums.reshape(2, -1), products.diagonal().reshape(2, -1)
    others = mass - ratio(squared_mass, mass)  # The mass that a row finds in its hat, beside its own.
    sign = np.repeat([1.0, -1.0], _KNOTS) * (others > 0.5)
    weight, gap = ratio(sign, others), ratio(residual, mass)
    value = float(weight @ (residual**2 - squared_residual))
    slopes = np.concatenate([2 * sign * gap, -sign * gap**2])
    linear = slopes @ products @ slopes - (slopes @ sums) ** 2 / n
    quadratic = 2 * weight @ products[: 2 * _KNOTS, : 2 * _KNOTS] ** 2 @ weight
    degrees = max(float(squares.min()), 3)
    half = student_quantile(alpha / 2, degrees) * math.sqrt(max(linear + quadratic, 0))
    return value / n, (value - half) / n, (value + half) / n
