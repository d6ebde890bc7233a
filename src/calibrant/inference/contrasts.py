"""Intervals for a mean, and for differences and trends among samples that may share rows or clusters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.bins import Binning, BinTotals
from calibrant.bins.counting import bin_numbers
from calibrant.inference.clusters import LEAST_CLUSTERS, ClusterSums, degrees_of_freedom, jackknifed
from calibrant.inference.intervals import cautious_gap_sum, row_variance, soft_sign
from calibrant.inference.quantiles import student_quantile
from calibrant.inference.weights import unseen_row_weight
from calibrant.kernels.jit import Array
from calibrant.predictions import Pairs
from calibrant.predictions.cached import cached_property


@dataclass(frozen=True, eq=False)
class Sample:
    """One model's or group's rows. Samples are dependent only through the units that they share.

    `units` gives each row's unit, out of `n_units`; None where the rows are independent of all else.
    Units are single rows, unless `clusters` holds their sums.
    """

    pairs: Pairs
    binning: Binning
    totals: BinTotals
    units: Array | None = None
    n_units: int = 0
    clusters: ClusterSums | None = None

    @cached_property
    def n(self) -> float:
        return float(self.totals.total)

    @property
    def is_enough(self) -> bool:
        """Whether simulation supports an interval on so few rows or clusters."""
        return self.pairs.values.size >= LEAST_CLUSTERS if self.clusters is None else self.clusters.is_enough

    @cached_property
    def degrees(self) -> float:
        if self.clusters is None:
            return max(float(self.totals.effective_rows) - 1, 1.0)
        return degrees_of_freedom(self.clusters.shares)

    @cached_property
    def unseen_share(self) -> float:
        """The part of the sample that one more independent row would be."""
        return (
            float(unseen_row_weight(self.totals)) if self.clusters is None else self.clusters.unseen_weight
        ) / self.n

    @cached_property
    def variance(self) -> Array:
        return row_variance(self.totals) if self.clusters is None else self.clusters.variance

    @cached_property
    def _bins(self) -> Array:
        return bin_numbers(self.pairs, self.binning)

    def influence(self, per_row: Array) -> Array:
        """Each unit's pull on the mean of `per_row`; each row's, where there are no units."""
        weights = self.pairs.weights
        pulls = (per_row - self.pairs.mean(per_row)) * (1 / self.n if weights is None else weights / self.n)
        if self.units is None:
            return np.asarray(pulls)
        by_unit = np.bincount(self.units, pulls, self.n_units)
        return by_unit if self.clusters is None else jackknifed(by_unit, self.clusters.shares)

    def bin_influence(self, coefficients: Array) -> tuple[Array, float]:
        """Each unit's pull on a combination of the bins' mean residuals, and the variance that is the sample's own."""
        seen = self.totals.squared_residual if self.clusters is None else self.clusters.observed_variance
        unseen = float(coefficients**2 @ (self.variance - seen).clip(min=0)) / self.n**2
        if self.clusters is not None:
            return self.clusters.influence @ coefficients / self.n, unseen
        residuals = np.subtract(self.pairs.outcomes, self.pairs.values, dtype=np.float64)
        return self.influence(coefficients[self._bins] * residuals), unseen


def mean_interval(
    samples: Sequence[Sample], per_row: Sequence[Array], factors: Sequence[float], alpha: float, step: float = 0.0
) -> tuple[float, float, float]:
    """The sum of `factors` times the samples' means of `per_row`, and its interval.

    `step` is how far one row can move the values even if none has yet: 1 for right-or-wrong.
    """
    parts = list(zip(samples, per_row, factors, strict=True))
    value = sum(factor * sample.pairs.mean(values) for sample, values, factor in parts)
    pulls = [factor * sample.influence(values) for sample, values, factor in parts]
    joint = np.concatenate(pulls) if samples[0].units is None else np.sum(pulls, axis=0)
    t = student_quantile(alpha / 2, min(sample.degrees for sample in samples))
    extreme = max(float(np.abs(joint).max()), step * max(sample.unseen_share for sample in samples))
    half = _reach(t, float(joint @ joint), extreme)
    return value, value - half, value + half


def _reach(t: float, variance: float, extreme: float) -> float:
    """Wilson's allowance for a skewed sum: units that pull by `extreme` may be commoner than they were here."""
    return t * (t * extreme / 2 + math.sqrt(variance + (t * extreme / 2) ** 2))


def ece_contrast(samples: Sequence[Sample], factors: Sequence[float], alpha: float) -> tuple[float, float, float]:
    """The sum of `factors` times the samples' ECEs, and an interval that unequal noise floors do not mislead."""
    stack, signed = _Stack(samples), np.array(factors, dtype=np.float64)
    value = float(signed @ (np.abs(stack.totals.residual).sum(axis=1) / stack.totals.total))
    low, high = stack.lower_limit(signed, alpha), -stack.lower_limit(-signed, alpha)
    return value, min(low, value), max(high, value)


class _Stack:
    """Samples on the same bins as `[sample, bin]` arrays, since a trend may have thousands."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self.is_clustered = samples, samples[0].clusters is not None
        self.totals = totals = BinTotals(samples[0].totals.edges, np.stack([sample.totals.sums for sample in samples]))
        if self.is_clustered:
            self.variance = np.stack([sample.variance for sample in samples])
            self.unseen_shares = np.array([sample.unseen_share for sample in samples])
            self.degrees = min(sample.degrees for sample in samples)
        else:
            self.variance, self.unseen_shares = row_variance(totals), unseen_row_weight(totals) / totals.total
            self.degrees = samples[int(totals.effective_rows.argmin())].degrees

    def lower_limit(self, factors: Array, alpha: float) -> float:
        """Set estimates that noise cannot inflate, for the terms that add, against plug-in ones, which it does."""
        residual, adds, factor = self.totals.residual, factors[:, None] >= 0, factors[:, None]
        scale, angle = soft_sign(residual, self.variance, self.totals.rows)
        net, sine, cosine = residual.sum(axis=1), np.sin(angle), np.cos(angle)
        bounds = (
            (alpha / 2, cautious_gap_sum(residual, scale, angle), sine, cosine),
            (alpha / 8, np.abs(net), np.where(adds, np.sign(net)[:, None], sine), np.where(adds, 0, cosine)),
        )
        limits = []
        for tail, cautious, slopes, curvatures in bounds:
            estimate = factors @ (np.where(adds[:, 0], cautious, np.abs(residual).sum(axis=1)) / self.totals.total)
            (along, extreme), (across, _) = self._spread(factor * slopes), self._spread(factor * curvatures)
            t = student_quantile(tail, self.degrees)
            if self.is_clustered:
                # The true signs of the plug-in terms are unknown: allow for the observed ones, and for all alike.
                guesses = (np.where(adds, np.sign(slopes), signs) for signs in (np.sign(slopes), 1, -1))
                spreads = [(along + across, extreme), *(self._spread(factor * signs) for signs in guesses)]
                limits.append(estimate - _reach(t, *np.max(spreads, axis=0)))
            else:
                unseen = np.max(np.abs(factors) * self.unseen_shares)
                limits.append(estimate - t * math.sqrt(along + across + (t * unseen / 2) ** 2))
        return float(max(limits))

    def _spread(self, coefficients: Array) -> tuple[float, float]:
        """The variance of a combination of all the samples' bins, and the largest pull of one shared unit."""
        if self.samples[0].units is None:
            return float(np.sum(coefficients**2 * self.variance / self.totals.total[:, None] ** 2)), 0.0
        shared: Array | float = 0.0
        own = 0.0
        for sample, per_bin in zip(self.samples, coefficients, strict=True):
            pulls, variance = sample.bin_influence(per_bin)
            shared, own = shared + pulls, own + variance
        return float(np.sum(np.square(shared))) + own, float(np.max(np.abs(shared)))
