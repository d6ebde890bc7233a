"""Intervals and tests where rows come in clusters, and only the clusters are independent."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.bins import Binning, BinTotals
from calibrant.bins.counting import count_groups
from calibrant.bins.totals import ratio
from calibrant.inference.intervals import cautious_gap_sum, invert_chi_square, row_variance, soft_sign
from calibrant.inference.noise import simulated_p_value
from calibrant.inference.quantiles import student_quantile
from calibrant.inference.weights import unseen_row_weight
from calibrant.kernels.jit import Array
from calibrant.measures.binned import gaps, rms_error
from calibrant.predictions import Pairs
from calibrant.predictions.cached import cached_property

LEAST_CLUSTERS = 20
MOST_SHARE = 0.5  # Of the rows, in one cluster.
FLIPS = 1_999

# Unions of independent clusters are independent, and this many pin a variance down well enough.
MOST_UNITS = 1024


def as_units(clusters: Array, n_clusters: int) -> tuple[Array, int]:
    """Cluster numbers, dealt into a bounded number of units."""
    return (clusters, n_clusters) if n_clusters <= MOST_UNITS else (clusters % MOST_UNITS, MOST_UNITS)


def jackknifed(sums: Array, shares: Array) -> Array:
    """How far leaving each unit out moves a total. The squares add up to its variance, also with few units."""
    shares = shares.reshape(-1, *[1] * (sums.ndim - 1))
    return ratio(sums - shares * sums.sum(axis=0), np.broadcast_to(1 - shares, sums.shape))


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
    def count(cls, pairs: Pairs, binning: Binning, units: Array, n_units: int) -> "ClusterSums":
        by_unit = count_groups(pairs, binning, units, n_units)
        return cls(by_unit.pooled(), by_unit.residual, by_unit.total / by_unit.total.sum())

    @property
    def is_enough(self) -> bool:
        """Whether simulation supports an interval or a test on such clusters."""
        return bool(np.count_nonzero(self.shares) >= LEAST_CLUSTERS and self.shares.max() <= MOST_SHARE)

    @cached_property
    def influence(self) -> Array:
        return jackknifed(self.residuals, self.shares)

    def variance_of(self, coefficients: Array) -> float:
        """Of a linear combination of the bins' residuals."""
        return float(np.sum((self.influence @ coefficients) ** 2))

    @cached_property
    def observed_variance(self) -> Array:
        return np.asarray((self.influence**2).sum(axis=0))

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
    def soft_signs(self) -> tuple[Array, Array]:
        return soft_sign(self.totals.residual, self.variance, self.totals.rows)

    @property
    def unseen_weight(self) -> float:
        """The weight of one more independent error. Bursts of errors vary in size, so clustering counts twice."""
        overall = ratio(self.observed_variance.sum(), self.totals.squared_residual.sum()).clip(min=1)
        return float(unseen_row_weight(self.totals) * (2 * overall - 1))

    def ece_interval(self, confidence_level: float) -> tuple[float, float]:
        t = student_quantile((1 - confidence_level) / 2, degrees_of_freedom(self.shares))
        residual, n = self.totals.residual, float(self.totals.total)
        scale, angle = self.soft_signs
        soft = self.variance_of(np.sin(angle)) + self.variance_of(np.cos(angle))
        below = max(self.inflation * soft, self.variance.sum())
        # The true signs are unknown: allow for the observed ones, and for all bins moving together.
        above = max(
            below, *(self.inflation * self.variance_of(signs) for signs in (np.sign(residual), np.ones_like(residual)))
        )
        low = float(cautious_gap_sum(residual, scale, angle)) - t * math.sqrt(below)
        wilson = t * self.unseen_weight / 2
        high = float(np.abs(residual).sum()) + t * (wilson + math.sqrt(above + wilson**2))
        return max(low / n, 0.0), min(high / n, 1.0)

    def rms_estimate(self, confidence_level: float) -> tuple[float, float, float]:
        """The RMS error, debiased for clustered noise, and its interval."""
        t = student_quantile((1 - confidence_level) / 2, degrees_of_freedom(self.shares))
        totals, n = self.totals, float(self.totals.total)
        per_square = ratio(np.ones_like(totals.weight), totals.weight * n)
        plug_in, bias = float(rms_error(totals)) ** 2, float(self.variance @ per_square)
        observed = plug_in - float(self.observed_variance @ per_square)
        scaled = self.influence * np.sqrt(per_square)
        gram = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
        at_zero = 2 * max(self.inflation**2 * float(np.sum(gram**2)), float(np.sum((self.variance * per_square) ** 2)))
        along_gaps = self.inflation * self.variance_of(2 * gaps(totals) / n) / plug_in if plug_in else 0.0
        rows = n / self.unseen_weight
        growth = rows * max(along_gaps, 2 * at_zero / bias if bias else 0.0)
        low, high = invert_chi_square(t, observed, bias, at_zero, growth, rows)
        # The RMS error is at least the ECE, whose upper limit makes more allowance for skewed clusters.
        return math.sqrt(max(observed, 0)), low, max(high, self.ece_interval(confidence_level)[1])


def flip_test(sums: list[ClusterSums], rng: np.random.Generator, flips: int = FLIPS) -> float:
    """The chance of so large a summed |residual| if each unit's residuals were as likely with their signs reversed."""
    residuals = np.hstack([part.residuals for part in sums])
    stretch = np.hstack([np.full(part.residuals.shape[1], math.sqrt(part.inflation)) for part in sums])
    filled = residuals[residuals.any(axis=1)] * stretch
    signs = rng.integers(0, 2, (flips, len(filled)), dtype=np.int8) * 2.0 - 1
    return simulated_p_value(float(np.abs(residuals.sum(axis=0)).sum()), np.abs(signs @ filled).sum(axis=1))
