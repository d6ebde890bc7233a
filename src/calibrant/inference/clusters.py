"""Intervals where rows come in clusters, and only the clusters are independent."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.bins import Binning, BinTotals
from calibrant.bins.counting import bin_numbers
from calibrant.bins.numbering import numbered
from calibrant.bins.totals import ratio
from calibrant.inference.intervals import cautious_gap_sum, invert_chi_square, row_variance, soft_sign, wilson_reach
from calibrant.inference.quantiles import student_quantile
from calibrant.inference.weights import unseen_row_weight
from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.units import add_by_unit
from calibrant.measures.binned import gaps, rms_error
from calibrant.predictions import Pairs
from calibrant.predictions.cached import cached_property

LEAST_CLUSTERS = 20
MOST_SHARE = 0.5  # Of the rows, in one cluster.

# Unions of independent clusters are independent, and this many pin a variance down well enough.
MOST_UNITS = 1024


def are_enough(weights: Array) -> bool:
    """Whether simulation supports an interval or a test on clusters of these weights."""
    return bool(np.count_nonzero(weights) >= LEAST_CLUSTERS and weights.max() <= MOST_SHARE * weights.sum())


def as_units(clusters: Array, n_clusters: int) -> tuple[Array, int]:
    """Cluster numbers, dealt into a bounded number of units."""
    return (clusters, n_clusters) if n_clusters <= MOST_UNITS else (clusters % MOST_UNITS, MOST_UNITS)


class Units(NamedTuple):
    """The units that hold some rows: each row's, from 0, and where each stands among the `n_places` of all rows."""

    numbers: Array
    places: Array
    n_places: int

    @classmethod
    def of(cls, clusters: Array, n_clusters: int) -> "Units":
        """From each row's cluster, out of `n_clusters`."""
        units, n_places = as_units(clusters, n_clusters)
        places, numbers = numbered(units, "cluster")
        return cls(read_only(np.ascontiguousarray(numbers, np.intp)), places, n_places)


def jackknifed(sums: Array, shares: Array) -> Array:
    """How far leaving each unit out moves a total. The squares add up to its variance, also with few units."""
    shares = shares.reshape(-1, *[1] * (sums.ndim - 1))
    return np.asarray((sums - shares * sums.sum(axis=0)) * ratio(np.ones_like(shares), 1 - shares))


def degrees_of_freedom(shares: Array) -> float:
    """One less than the number of equal clusters that would give a mean as steady."""
    return max(1 / float(shares @ shares) - 1, 1.0)


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """Bin totals, and each unit's part in them: `residuals[unit, bin]` and its share of the weight."""

    totals: BinTotals
    residuals: Array
    shares: Array

    @classmethod
    def count(
        cls, pairs: Pairs, units: Units, binnings: Sequence[Binning], totals: Sequence[BinTotals]
    ) -> Iterator["ClusterSums"]:
        """On each binning, whose totals are given. The rows are read once, into bins that all the edges cut."""
        values, terms = pairs.values, np.subtract(pairs.outcomes, pairs.values, dtype=np.float64)
        if pairs.weights is not None:
            terms *= pairs.weights
        if binnings[0].ties == "split":
            values, cuts = bin_numbers(pairs, binnings[0]).astype(np.float64), [np.arange(binnings[0].n_bins - 1.0)]
        else:
            cuts = [b.thresholds(t.edges, pairs.precision, values.dtype) for b, t in zip(binnings, totals, strict=True)]
        all_cuts = np.array(cuts[0]) if len(cuts) == 1 else np.unique(np.concatenate(cuts))
        sums, weight = np.zeros((len(units.places), len(all_cuts) + 1)), np.bincount(units.numbers, pairs.weights)
        add_by_unit(read_only(values), all_cuts, terms, units.numbers, sums)
        for own, own_totals in zip(cuts, totals, strict=True):
            residuals = sums
            if len(cuts) > 1:
                bounds = np.concatenate([[0], np.searchsorted(all_cuts, own) + 1, [sums.shape[1]]])
                residuals = np.add.reduceat(sums, bounds[:-1], axis=1) * (bounds[1:] > bounds[:-1])
            yield cls(own_totals, residuals, weight / weight.sum())

    @cached_property
    def is_enough(self) -> bool:
        return are_enough(self.shares)

    def influence_on(self, coefficients: Array) -> Array:
        """Each unit's pull on a linear combination of the bins' residuals, or on each column of several."""
        return jackknifed(self.residuals @ coefficients, self.shares)

    def variances_of(self, *combinations: Array) -> list[float]:
        return list(np.square(self.influence_on(np.array(combinations).T)).sum(axis=0).tolist())

    @cached_property
    def observed_variance(self) -> Array:
        return np.asarray(np.square(jackknifed(self.residuals, self.shares)).sum(axis=0))

    @cached_property
    def design_effect(self) -> Array:
        """How many times each bin's variance exceeds that of independent rows."""
        return ratio(self.observed_variance, self.totals.squared_residual).clip(min=1)

    @cached_property
    def variance(self) -> Array:
        """Each bin's. A sample that happens to lack bad clusters looks steady, so calibration's variance is a floor."""
        return np.asarray(self.design_effect * row_variance(self.totals))

    @cached_property
    def inflation(self) -> float:
        """How far the floors raise the variance above what was observed."""
        return float(ratio(self.variance.sum(), self.observed_variance.sum()).clip(min=1))

    @cached_property
    def unseen_weight(self) -> float:
        """The weight of one more independent error. Bursts of errors vary in size, so clustering counts twice."""
        overall = ratio(self.observed_variance.sum(), self.totals.squared_residual.sum()).clip(min=1)
        return float(unseen_row_weight(self.totals) * (2 * overall - 1))

    @cached_property
    def _ece_parts(self) -> tuple[float, float, float]:
        """A sum of |gaps| that noise does not inflate, its variance, and the variance of the plain sum."""
        residual = self.totals.residual
        scale, angle = soft_sign(residual, self.variance, self.totals.rows)
        # The true signs are unknown: allow for the observed ones, and for all bins moving together.
        sine, cosine, *signs = self.variances_of(np.sin(angle), np.cos(angle), np.sign(residual), np.ones_like(angle))
        below = max(self.inflation * (sine + cosine), self.variance.sum())
        return float(cautious_gap_sum(residual, scale, angle)), below, max(below, self.inflation * max(signs))

    def ece_interval(self, confidence_level: float) -> tuple[float, float]:
        t = student_quantile((1 - confidence_level) / 2, degrees_of_freedom(self.shares))
        (cautious, below, above), n = self._ece_parts, float(self.totals.total)
        high = float(np.abs(self.totals.residual).sum()) + wilson_reach(t, above, self.unseen_weight)
        return max((cautious - t * math.sqrt(below)) / n, 0.0), min(float(high) / n, 1.0)

    def rms_estimate(self, confidence_level: float) -> tuple[float, float, float]:
        """The RMS error, debiased for clustered noise, and its interval."""
        t = student_quantile((1 - confidence_level) / 2, degrees_of_freedom(self.shares))
        totals, n = self.totals, float(self.totals.total)
        per_square = ratio(np.ones_like(totals.weight), totals.weight * n)
        plug_in, bias = float(rms_error(totals)) ** 2, float(self.variance @ per_square)
        observed = plug_in - float(self.observed_variance @ per_square)
        scaled = jackknifed(self.residuals, self.shares) * np.sqrt(per_square)
        gram = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
        at_zero = 2 * max(self.inflation**2 * float(np.sum(gram**2)), float(np.sum((self.variance * per_square) ** 2)))
        along_gaps = self.inflation * self.variances_of(2 * gaps(totals) / n)[0] / plug_in if plug_in else 0.0
        rows = n / self.unseen_weight
        growth = rows * max(along_gaps, 2 * at_zero / bias if bias else 0.0)
        low, high = invert_chi_square(t, observed, bias, at_zero, growth, rows)
        # The RMS error is at least the ECE, whose upper limit makes more allowance for skewed clusters.
        return math.sqrt(max(observed, 0)), low, max(high, self.ece_interval(confidence_level)[1])
