"""Intervals and a sign-flip test for rows that come in clusters, of which only the clusters are independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array, cached_property, read_only
from calibrant._kernels.bins import add_by_unit
from calibrant._kernels.jit import blocks
from calibrant.data.arrays import numbered
from calibrant.data.rows import Pairs
from calibrant.stats.binning import Binning
from calibrant.stats.intervals import (
    cautious_gap_sum,
    invert_chi_square,
    row_variance,
    soft_sign,
    student_quantile,
    unseen_row_weight,
    wilson_reach,
)
from calibrant.stats.null import LEAST_P_VALUE, simulated_p_value
from calibrant.stats.totals import BinTotals, bin_numbers, ratio

LEAST_CLUSTERS = 20
MOST_SHARE = 0.5  # Of the rows, in one cluster.

# Unions of independent clusters are independent, and this many pin a variance down well enough.
MOST_UNITS = 1024

FLIPS = 1_999
_MOST_FLIPPED_UNITS = 200  # More are merged, which costs no power to speak of.
_TAIL = 50  # The largest draws, whose decay is carried on beyond the last.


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


def residuals_by_unit(pairs: Pairs, units: Units, binning: Binning, edges: Array) -> tuple[Array, Array]:
    """The residuals as `[unit, bin]`, and the units' shares of the weight."""
    if binning.ties == "split":
        return residuals_between(
            bin_numbers(pairs, binning).astype(np.float64), np.arange(binning.n_bins - 1.0), pairs, units
        )
    return residuals_between(pairs.values, binning.thresholds(edges, pairs.precision, pairs.values.dtype), pairs, units)


def residuals_between(values: Array, cuts: Array, pairs: Pairs, units: Units) -> tuple[Array, Array]:
    terms = np.subtract(pairs.outcomes, pairs.values, dtype=np.float64)
    if pairs.weights is not None:
        terms *= pairs.weights
    sums, weight = np.zeros((len(units.places), len(cuts) + 1)), np.bincount(units.numbers, pairs.weights)
    add_by_unit(read_only(values), read_only(cuts), terms, units.numbers, sums)
    return sums, weight / weight.sum()


@dataclass(frozen=True, eq=False)
class ClusterSums:
    """Bin totals, each unit's jackknifed `influence[unit, ..., bin]` on their residuals, and its share of the weight.

    A leading axis of the totals, such as classes, carries through all but the RMS error.
    """

    totals: BinTotals
    influence: Array
    shares: Array

    @classmethod
    def of(cls, totals: BinTotals, residuals: Array, shares: Array) -> "ClusterSums":
        return cls(totals, jackknifed(residuals, shares), shares)

    @classmethod
    def count_binnings(
        cls, pairs: Pairs, units: Units, binnings: Sequence[Binning], totals: BinTotals
    ) -> "ClusterSums":
        """On totals as `count_binnings` pads them. The rows are read once, into bins that all the edges cut."""
        cuts = [
            binning.thresholds(edges[: binning.n_bins + 1], pairs.precision, pairs.values.dtype)
            for binning, edges in zip(binnings, totals.edges, strict=True)
        ]
        all_cuts = np.unique(np.concatenate(cuts))
        fine, shares = residuals_between(pairs.values, all_cuts, pairs, units)
        below = np.zeros((fine.shape[1] + 1, len(fine)))
        np.cumsum(jackknifed(fine, shares).T, axis=0, out=below[1:])
        influence = np.zeros((*totals.weight.shape, len(fine)))
        for own, out in zip(cuts, influence, strict=True):
            ends = below[np.concatenate([[0], np.searchsorted(all_cuts, own) + 1, [-1]])]
            np.subtract(ends[1:], ends[:-1], out=out[: len(own) + 1])
        return cls(totals, influence.transpose(2, 0, 1), shares)

    @cached_property
    def is_enough(self) -> bool:
        return are_enough(self.shares)

    def variances_of(self, *combinations: Array) -> Array:
        """Of each linear combination of the bins' residuals."""
        pulls = np.moveaxis(self.influence, 0, -2) @ np.stack(combinations, axis=-1)
        return np.asarray(np.einsum("...uc,...uc->c...", pulls, pulls))

    @cached_property
    def observed_variance(self) -> Array:
        return np.asarray(np.einsum("u...,u...->...", self.influence, self.influence))

    @cached_property
    def design_effect(self) -> Array:
        """How many times each bin's variance exceeds that of independent rows."""
        return np.asarray(np.maximum(ratio(self.observed_variance, self.totals.squared_residual), 1))

    @cached_property
    def variance(self) -> Array:
        """Each bin's. A sample that happens to lack bad clusters looks steady, so calibration's variance is a floor."""
        return np.asarray(self.design_effect * row_variance(self.totals))

    @cached_property
    def inflation(self) -> Array:
        """How far the floors raise the variance above what was observed."""
        return np.asarray(np.maximum(ratio(self.variance.sum(axis=-1), self.observed_variance.sum(axis=-1)), 1))

    @cached_property
    def unseen_weight(self) -> Array:
        """The weight of one more independent error. Bursts of errors vary in size, so clustering counts twice."""
        overall = ratio(self.observed_variance.sum(axis=-1), self.totals.squared_residual.sum(axis=-1))
        return np.asarray(unseen_row_weight(self.totals) * (2 * np.maximum(overall, 1) - 1))

    @cached_property
    def _ece_parts(self) -> tuple[Array, Array, Array]:
        """A sum of |gaps| that noise does not inflate, its variance, and the variance of the plain sum."""
        residual = self.totals.residual
        scale, angle = soft_sign(residual, self.variance, self.totals.rows)
        # The true signs are unknown: allow for the observed ones, and for all bins moving together.
        sine, cosine, *signs = self.variances_of(np.sin(angle), np.cos(angle), np.sign(residual), np.ones_like(angle))
        below = np.maximum(self.inflation * (sine + cosine), self.variance.sum(axis=-1))
        return cautious_gap_sum(residual, scale, angle), below, np.maximum(below, self.inflation * np.maximum(*signs))

    def ece_interval(self, confidence_level: float) -> tuple[Array, Array]:
        t = student_quantile((1 - confidence_level) / 2, degrees_of_freedom(self.shares))
        (cautious, below, above), n = self._ece_parts, self.totals.total
        high = np.abs(self.totals.residual).sum(axis=-1) + wilson_reach(t, above, self.unseen_weight)
        return np.maximum((cautious - t * np.sqrt(below)) / n, 0), np.minimum(high / n, 1)

    def rms_estimate(self, confidence_level: float) -> tuple[float, float, float]:
        """The RMS error, debiased for clustered noise, and its interval."""
        t = student_quantile((1 - confidence_level) / 2, degrees_of_freedom(self.shares))
        totals, n, inflation = self.totals, float(self.totals.total), float(self.inflation)
        per_square = ratio(np.ones_like(totals.weight), totals.weight * n)
        plug_in, bias = float(totals.rms_error()) ** 2, float(self.variance @ per_square)
        observed = plug_in - float(self.observed_variance @ per_square)
        scaled = self.influence * np.sqrt(per_square)
        gram = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
        at_zero = 2 * max(inflation**2 * float(np.sum(gram**2)), float(np.sum((self.variance * per_square) ** 2)))
        along_gaps = inflation * float(self.variances_of(2 * totals.gaps() / n)[0]) / plug_in if plug_in else 0.0
        rows = n / float(self.unseen_weight)
        growth = rows * max(along_gaps, 2 * at_zero / bias if bias else 0.0)
        low, high = invert_chi_square(t, observed, bias, at_zero, growth, rows)
        # The RMS error is at least the ECE, whose upper limit makes more allowance for skewed clusters.
        return math.sqrt(max(observed, 0)), low, max(high, float(self.ece_interval(confidence_level)[1]))


def random_signs(rng: np.random.Generator, n_units: int, flips: int = FLIPS) -> Array:
    """`[flip, unit]`. Any number of tests may share them."""
    return rng.integers(0, 2, (flips, min(n_units, _MOST_FLIPPED_UNITS)), dtype=np.int8) * 2.0 - 1


def sign_flip_test(sums: ClusterSums, signs: Array) -> float:
    """The chance of so large a summed |residual| if each unit's residuals were as likely with their signs reversed.

    The sum runs over the bins, and over any leading axis such as classes.
    """
    is_filled, shares, most = sums.totals.rows > 0, sums.shares, signs.shape[1]
    totals, simulated = sums.totals.residual[is_filled], np.zeros(len(signs))
    stretch = np.broadcast_to(np.sqrt(sums.inflation)[..., None], is_filled.shape)[is_filled]
    places = np.nonzero(is_filled)
    for bins in blocks(0, len(totals), len(signs)):
        influence = np.moveaxis(sums.influence, 0, -1)[tuple(axis[bins] for axis in places)]
        residuals = (influence * (1 - shares) + np.outer(totals[bins], shares)) * stretch[bins, None]
        merged = residuals[:, :most]
        for start in range(most, len(shares), most):
            merged[:, : len(shares) - start] += residuals[:, start : start + most]
        flipped = merged @ signs[:, : len(shares)].T
        simulated += np.abs(flipped, out=flipped).sum(axis=0)
    return extended_p_value(float(np.abs(totals).sum()), simulated)


def extended_p_value(observed: float, simulated: Array) -> float:
    """Beyond the last draw, an exponential tail. The true one falls faster, so many groups need no more flips."""
    p_value, start = simulated_p_value(observed, simulated), np.partition(simulated, -_TAIL - 1)[-_TAIL - 1]
    excess = simulated[simulated > start * (1 + 1e-9)] - start
    if p_value > 1 / len(simulated) or len(excess) < _TAIL // 5:
        return p_value
    return min(p_value, max(len(excess) / len(simulated) * math.exp((start - observed) / excess.mean()), LEAST_P_VALUE))
