"""Sums that stand in for one model's rows, or for two models' same rows, in means and differences. They add."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.data.rows import Pairs
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import MOST_UNITS, ClusterSums, jackknifed
from calibrant.stats.contrasts import interval_around
from calibrant.stats.sample import Sample
from calibrant.stats.totals import BinTotals, bin_numbers, count_pairs


class Moments(NamedTuple):
    """Of a value x in rows of weight w: the sums of (w x, w², w² x, w² x²), and the largest (w x, -w x, w, -w)."""

    sums: Array
    largest: Array

    @classmethod
    def of(cls, per_row: Array, weights: Array | None) -> "Moments":
        if weights is None:
            total, terms, squares, extremes = per_row.sum(), per_row, len(per_row), (1.0, -1.0)
            twice = total
        else:
            total, twice = (terms := per_row * weights).sum(), np.einsum("i,i", terms, weights)
            squares, extremes = np.einsum("i,i", weights, weights), (weights.max(), -weights.min())
        sums = total, squares, twice, np.einsum("i,i", terms, terms)
        return cls(np.array(sums), np.array([terms.max(), -terms.min(), *extremes]))

    def merged(self, other: "Moments") -> "Moments":
        with np.errstate(invalid="ignore"):  # An NLL may be infinite.
            return Moments(self.sums + other.sums, np.maximum(self.largest, other.largest))

    def pulls(self, n: float) -> tuple[float, float]:
        """The rows' summed squared pulls on the mean, and the largest pull: with unequal weights, a bound on it."""
        total, squares, twice, squared = self.sums.tolist()
        (above, below, most, least), mean = self.largest.tolist(), total / n
        shifts = mean * most, -mean * least
        variance = max(squared - 2 * mean * twice + mean**2 * squares, 0)
        return variance / n**2, max(above - min(shifts), below + max(shifts)) / n


@dataclass(frozen=True, eq=False, kw_only=True)
class _RootSample(Sample):
    """Independent rows, replaced by a few units whose pulls have the same sums of squares and products."""

    residuals: Array  # [unit, bin]
    weights: Array

    def bin_influence(self, coefficients: Array) -> Array:
        return np.asarray(self.residuals @ coefficients - self.weights * (coefficients @ self.totals.residual / self.n))


@dataclass(frozen=True, eq=False)
class JointSums:
    """Each model's bin totals, and the `moments` of some values of the rows, such as differences in loss.

    Attributes:
        crossed: For two models' independent rows, `[bin, bin]`: the sums of the products of their weighted residuals.
        by_unit: For clustered rows, `[unit, sum]`: each model's residual in each bin, each value's sum, and the weight.
    """

    binning: Binning
    totals: list[BinTotals]
    moments: dict[str, Moments]
    crossed: Array | None
    by_unit: Array | None

    @classmethod
    def of(
        cls, models: Sequence[Pairs], binning: Binning, values: Mapping[str, Array], units: Array | None
    ) -> "JointSums":
        """The models have the same weights. `units` number the rows' clusters, below `MOST_UNITS`."""
        weights, n_bins, crossed, by_unit = models[0].weights, binning.n_bins, None, None
        if units is not None or len(models) > 1:
            bins = [bin_numbers(own, binning) for own in models]
            residuals = [np.subtract(own.outcomes, own.values, dtype=np.float64) for own in models]
        if units is not None:
            mass = np.ones(len(units)) if weights is None else weights
            in_bins = (
                np.bincount(units * n_bins + own, terms * mass, MOST_UNITS * n_bins).reshape(-1, n_bins)
                for own, terms in zip(bins, residuals, strict=True)
            )
            others = (np.bincount(units, own, MOST_UNITS) for own in (*(x * mass for x in values.values()), mass))
            by_unit = np.column_stack([*in_bins, *others])
        elif len(models) > 1:
            terms = residuals[0] * residuals[1] * (1.0 if weights is None else weights**2)
            crossed = np.bincount(bins[0] * n_bins + bins[1], terms, n_bins**2).reshape(n_bins, n_bins)
        moments = {name: Moments.of(own, weights) for name, own in values.items()}
        return cls(binning, [count_pairs(own, binning) for own in models], moments, crossed, by_unit)

    def __add__(self, other: "JointSums") -> "JointSums":
        return JointSums(
            self.binning,
            list(map(operator.add, self.totals, other.totals)),
            {name: own.merged(other.moments[name]) for name, own in self.moments.items()},
            None if self.crossed is None else self.crossed + other.crossed,
            None if self.by_unit is None else self.by_unit + other.by_unit,
        )

    def with_units(self, places: Array) -> "JointSums":
        """The first units, which are all that hold rows, take these places."""
        if self.by_unit is None:
            return self
        np.add.at(moved := np.zeros_like(self.by_unit), places, self.by_unit[: len(places)])
        return replace(self, by_unit=moved)

    @property
    def _units(self) -> Array | None:
        """The sums of those that hold rows."""
        return None if self.by_unit is None else self.by_unit[self.by_unit[:, -1] > 0]

    def samples(self) -> list[Sample]:
        """One for each model, whose units say how they depend on each other."""
        binning, n_bins = self.binning, self.binning.n_bins
        if (units := self._units) is not None:
            shares, parts = units[:, -1] / units[:, -1].sum(), np.split(units, [n_bins, 2 * n_bins], axis=1)
            return [
                Sample(binning, totals, ClusterSums.of(totals, own, shares), slice(None), len(units))
                for totals, own in zip(self.totals, parts, strict=False)
            ]
        if self.crossed is None:
            return [Sample(binning, self.totals[0])]
        products = np.diag([*np.ravel([own.squared_residual for own in self.totals]), 0.0])
        products[n_bins:-1, :n_bins] = self.crossed.T
        products[-1, :-1] = np.ravel([own.twice_weighted_residual for own in self.totals])
        products[-1, -1] = self.totals[0].squared_weight.sum()
        sizes, directions = np.linalg.eigh(products)  # It reads the lower triangle.
        *parts, weights = np.split((directions * np.sqrt(sizes.clip(min=0))).T, [n_bins, 2 * n_bins], axis=1)
        return [
            _RootSample(binning, totals, None, slice(None), len(sizes), residuals=own, weights=weights[:, 0])
            for totals, own in zip(self.totals, parts, strict=True)
        ]

    def mean(self, name: str) -> float:
        return float(self.moments[name].sums[0] / self.totals[0].total)

    def pulls(self, name: str) -> tuple[float, float]:
        """The independent units' summed squared pulls on the mean of a value, and the largest pull."""
        n = float(self.totals[0].total)
        if (units := self._units) is None:
            return self.moments[name].pulls(n)
        sums, weight = units[:, list(self.moments).index(name) - len(self.moments) - 1], units[:, -1]
        pulls = jackknifed(sums - self.mean(name) * weight, weight / weight.sum()) / n
        return float(pulls @ pulls), float(np.abs(pulls).max())


def summed_mean_interval(
    parts: Sequence[JointSums], factors: Sequence[float], name: str, alpha: float, step: float
) -> tuple[float, float, float]:
    """As `mean_interval`, for parts that share no rows. The limits are NaN if the value is not finite."""
    value = sum(factor * part.mean(name) for factor, part in zip(factors, parts, strict=True))
    if not math.isfinite(value):
        return value, math.nan, math.nan
    variances, extremes = np.array([part.pulls(name) for part in parts]).T * [np.square(factors), np.abs(factors)]
    samples = [sample for part in parts for sample in part.samples()]
    return interval_around(value, variances.sum(), extremes.max(), samples, alpha, step)
