"""Intervals for means, differences and trends among samples that may share rows, and adjustment for multiple tests."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from calibrant._base.types import Array
from calibrant.stats.intervals import (
    cautious_gap_sum,
    row_variance,
    soft_sign,
    student_quantile,
    unseen_row_weight,
    wilson_reach,
)
from calibrant.stats.sample import RowSample, Sample, stacked_totals


def mean_interval(
    samples: Sequence[RowSample], per_row: Sequence[Array], factors: Sequence[float], alpha: float, step: float = 0.0
) -> tuple[float, float, float]:
    """The sum of `factors` times the samples' means of `per_row`, and its interval.

    `step` is how far one row can move the values even if none has yet: 1 for right-or-wrong.
    """
    means, pulls = zip(*map(RowSample.influence, samples, per_row), strict=True)
    value = sum(factor * mean for factor, mean in zip(factors, means, strict=True))
    joint = _joined(samples, pulls, factors)
    return interval_around(value, float(joint @ joint), max(joint.max(), -joint.min()), samples, alpha, step)


def interval_around(
    value: float, variance: float, extreme: float, samples: Sequence[Sample], alpha: float, step: float
) -> tuple[float, float, float]:
    """Of a combination of means, from its units' summed squared pulls and the largest pull."""
    t = student_quantile(alpha / 2, min(sample.degrees for sample in samples))
    half = float(wilson_reach(t, variance, max(extreme, step * max(sample.unseen_share for sample in samples))))
    return value, value - half, value + half


def _joined(samples: Sequence[Sample], pulls: Iterable[Array], factors: Iterable[float]) -> Array:
    """Each unit's pull on the sum of `factors` times the samples' means. `pulls` are used up."""
    scaled = (np.multiply(own, f / s.n, out=own) for s, own, f in zip(samples, pulls, factors, strict=True))
    if samples[0].places is None:
        return np.concatenate(list(scaled))
    joint = np.zeros(samples[0].n_places)
    for sample, own in zip(samples, scaled, strict=True):
        joint[sample.places] += own
    return joint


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
        self.totals = totals = stacked_totals(samples)
        if self.is_clustered:
            self.variance = np.stack([sample.variance for sample in samples])
            self.unseen_shares = np.array([sample.unseen_share for sample in samples])
            self.degrees = min(sample.degrees for sample in samples)
            seen = np.stack([sample.clusters.observed_variance for sample in samples if sample.clusters])
        else:
            self.variance, self.unseen_shares = row_variance(totals), unseen_row_weight(totals) / totals.total
            self.degrees = samples[int(totals.effective_rows.argmin())].degrees
            seen = totals.squared_residual
        # What the floors add to a sample's variance is its own. So is the rest, if it shares no unit.
        unshared = self.variance if samples[0].places is None else (self.variance - seen).clip(min=0)
        self.own_variance = unshared / totals.total[:, None] ** 2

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
                limits.append(estimate - wilson_reach(t, *np.max(spreads, axis=0)))
            else:
                unseen = np.max(np.abs(factors) * self.unseen_shares)
                limits.append(estimate - t * math.sqrt(along + across + (t * unseen / 2) ** 2))
        return float(max(limits))

    def _spread(self, coefficients: Array) -> tuple[float, float]:
        """The variance of a combination of all the samples' bins, and the largest pull of one shared unit."""
        own = float(np.sum(coefficients**2 * self.own_variance))
        if self.samples[0].places is None:
            return own, 0.0
        pulls = (sample.bin_influence(own) for sample, own in zip(self.samples, coefficients, strict=True))
        joint = _joined(self.samples, pulls, [1] * len(coefficients))
        return float(joint @ joint) + own, float(np.abs(joint).max()) if self.is_clustered else 0.0


def holm(p_values: Array) -> Array:
    """P-values adjusted so that the chance of any false alarm among them stays at the level."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1)).clip(max=1)
    return adjusted


def benjamini_hochberg(p_values: Sequence[float | None]) -> list[float | None]:
    """P-values adjusted for the false discovery rate. Unlike Holm's, they can reject among thousands."""
    given: Array = np.array(p_values, float)
    order = np.argsort(given)[: np.count_nonzero(~np.isnan(given))]
    scaled = given[order] * len(order) / np.arange(1, len(order) + 1)
    given[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return [None if np.isnan(p) else p for p in given.tolist()]
