"""The chance that the largest of many overlapping sums is so large, and what is left of an effect found that way."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from calibrant._base.types import Array
from calibrant.stats.null import LEAST_P_VALUE

_STEPS = 24
_SLOPES = np.linspace(1e-4, 1, _STEPS + 1)[:, None]
_CORRELATIONS = (1 - _SLOPES**2) / (1 + _SLOPES**2)
_NODES = (np.arange(12) + 0.5) / 12


def normal_score(total: Array, variance: Array, third: Array, fourth: Array) -> Array:
    """The z that is as far out as a sum of mean 0 with these cumulants. Few events, or heavy rows, lengthen a tail.

    It is the deviance's signed root, less its bias, for the difference of two Poisson counts with these cumulants.
    """
    scale = np.sqrt(variance)
    z, skew = total / scale, third / scale**3
    step = np.sqrt(np.maximum(np.maximum(fourth / variance**2, skew**2), 1e-6))
    up, down = ((1 + sign * np.sign(z) * skew / step).clip(min=1e-9) / (2 * step**2) for sign in (1, -1))
    count = np.abs(z) / step + up - down
    root = np.sqrt(count**2 + 4 * up * down)
    tilt = np.log(np.where(count > 0, (root + np.abs(count)) / (2 * up), 2 * down / (root + np.abs(count))))
    deviance = 2 * (count * tilt - up * np.expm1(tilt) - down * np.expm1(-tilt))
    score = np.sqrt(deviance.clip(min=0)) + np.sign(z) * skew.clip(-0.6, 0.6) / 6
    # A count cannot fall below 0, but a sum that a few heavy rows rule can: its short tail is taken as normal.
    return np.asarray(np.sign(z) * np.minimum(score, np.abs(z) * np.where(step < 0.25, 1.3, 1)))


@dataclass(frozen=True, eq=False)
class Maximum:
    """A bound on the largest z^2 less its penalty. Each sum adds the chance that it passes and no neighbour does.

    This is Hunter's bound with two neighbours. They widen the sum by different rows, and so are independent given it.
    `counts[penalty, step, step]` has the sums by their correlations with the two, rounded down.
    """

    counts: Array

    @classmethod
    def of(cls, correlations: Array, penalties: Array, weights: Array | float = 1.0) -> "Maximum":
        """From `correlations[neighbour, sum]`, 0 for none, and whole penalties, no less than the neighbours'."""
        steps = np.ceil(_STEPS * np.sqrt((1 - correlations) / (1 + correlations))).astype(np.intp)
        counts = np.zeros((int(penalties.max(initial=0)) + 1, _STEPS + 1, _STEPS + 1))
        np.add.at(counts, (penalties.astype(np.intp), *steps), weights)
        return cls(counts)

    def p_value(self, square: float) -> float:
        limits = np.sqrt(min(max(square, 0), 200) + np.arange(len(self.counts)))[:, None, None]
        tails = ndtr(-limits)
        beyond = -ndtri(tails * (1 - _NODES**2))  # Values of a z that passes, closer together near the limit.
        stays = ndtr((limits - _CORRELATIONS * beyond) / np.sqrt(1 - _CORRELATIONS**2))
        chance = 2 * np.sum(tails * (self.counts @ stays) * stays * 2 * _NODES / len(_NODES))
        return float(np.clip(chance, LEAST_P_VALUE, 1)) if square > 0 else 1.0

    def critical(self, alpha: float, square: float) -> float:
        """Where the chance is `alpha`, starting from a guess."""
        for _ in range(50):  # The chance falls about as exp(-square / 2).
            square += (step := 2 * math.log(self.p_value(square) / alpha))
            if abs(step) < 0.02:
                break
        return max(square, 0) + 0.005  # Beyond what is left of the error, so that whatever passes has p <= alpha.


def passing_both(share: Array) -> Array:
    """At most what part of a segment's chance of passing against the curve is left, if it must against the model too.

    For a calibrated model the two sums have a correlation of at most sqrt(1 - share). For any other, one side is lost.
    """
    correlation = np.sqrt(1 - share)
    return np.asarray(np.maximum(2 * ndtr(-3 * np.sqrt((1 - correlation) / (1 + correlation))), 0.7))


def selected_mean(z: float, critical: float) -> float:
    """A z's mean, given that it was reported for passing `critical`: the mean of its conditional likelihood."""
    means = np.linspace(max(z - 10, 0), z + 10, 401)
    log_likelihood = -((z - means) ** 2) / 2 - np.logaddexp(log_ndtr(means - critical), log_ndtr(-means - critical))
    return min(float(np.average(means, weights=np.exp(log_likelihood - log_likelihood.max()))), z)
