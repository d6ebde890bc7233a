"""A figure that differs between sites: its mean, its spread, each site's shrunken estimate and a new site's range."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.stats.intervals import normal_quantile, student_quantile

FEWEST_SITES = 3
_ALLOWANCE, _SLIGHT = 2.5, 0.1  # Set by simulation: in standard errors of tau², beyond this part of it.
_MOST_STEPS = 200


class Pooled(NamedTuple):
    """A random-effects fit.

    Attributes:
        variance: Of the mean, by Knapp and Hartung, and more where the sites are too small to pin tau² down.
        tau2: The variance between sites, by restricted maximum likelihood.
        cautious_tau2: The same, raised where they are that small. The usual range would then be too narrow.
    """

    mean: float
    variance: float
    tau2: float
    cautious_tau2: float
    n: int

    def quantile(self, alpha: float) -> float:
        return student_quantile(alpha / 2, self.n - 1)

    def shrunken(self, found: Array, alpha: float) -> Array:
        """`[value, low or high, site]`, from each site's estimate and variance. Infinite variance is a new site's."""
        estimates, variances = found
        kept = self.cautious_tau2 / (self.cautious_tau2 + variances)
        value = self.mean + kept * (estimates - self.mean)
        # The less a site is shrunken, the less the error in tau² matters to it.
        quantile = kept * normal_quantile(alpha / 2) + (1 - kept) * self.quantile(alpha)
        margin = quantile * np.sqrt((1 - kept) * self.cautious_tau2 + (1 - kept) ** 2 * self.variance)
        return np.array([value, value - margin, value + margin])


def pooled(estimates: Array, variances: Array) -> Pooled:
    tau2 = float(np.var(estimates))
    for _ in range(_MOST_STEPS):
        weights = 1 / (variances + tau2)
        mean = float(weights @ estimates / weights.sum())
        excess = weights**2 @ ((estimates - mean) ** 2 - variances) / (weights @ weights) + 1 / weights.sum()
        step = max(float(excess), 0.0) - tau2
        if abs(step) * weights.max() < 1e-9:
            break
        tau2 += step
    n, shares = len(weights), weights / weights.sum()
    variance = float(shares @ (estimates - mean) ** 2) / (n - 1)
    # Student's t allows for the error that tau² would have if every site were exact, and this for the rest.
    error = math.sqrt(2 / float(weights**2 @ (1 - 2 * shares) + (weights @ shares) ** 2))
    if allowance := _ALLOWANCE * max(error - tau2 * (math.sqrt(2 / (n - 1)) + _SLIGHT), 0.0):
        variance = max(variance, 1 / float(np.sum(1 / (variances + tau2 + allowance))))
    return Pooled(mean, variance, tau2, tau2 + allowance, n)


# At each site's parameter: the log-likelihood's slope, that slope's rate of fall, and its variance.
Likelihood = Callable[[Array], tuple[Array, Array, Array]]


def linearised(likelihood: Likelihood, start: Array, mean: float = 0.0, precision: Array | float = 0.0) -> Array:
    """`[estimate or variance, site]`, from the likelihood's shape at its peak under a normal prior of this precision.

    With no prior these are the maximum-likelihood estimates. With one, a site with no events has them too.
    """
    at = start
    for _ in range(_MOST_STEPS):
        score, information, variance = likelihood(at)
        information, variance = information.clip(min=1e-30), variance.clip(min=1e-30)
        pull = precision * variance / information
        step = ((score - pull * (at - mean)) / (information + pull)).clip(-1, 1)
        if np.abs(step).max() < 1e-7:
            break
        at = at + step
    # A skewed likelihood's peak is not its mean, so the score is averaged over what the prior leaves uncertain.
    deviation = np.where(precision, (information**2 / variance + precision) ** -0.5, 0)
    score = (likelihood(at - deviation)[0] + likelihood(at + deviation)[0]) / 2
    return np.array([at + score / information, variance / information**2])
