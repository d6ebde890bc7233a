"""The chance that the largest of many overlapping sums is so large, and what is left of an effect found that way."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, owens_t

from calibrant._base.types import Array
from calibrant.stats.null import LEAST_P_VALUE

_STEPS = 32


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
    return np.asarray(np.sign(z) * np.sqrt(deviance.clip(min=0)) + skew.clip(-0.6, 0.6) / 6)


@dataclass(frozen=True, eq=False)
class Maximum:
    """Hunter's bound on the largest z^2 less its penalty: each adds the chance of passing without its neighbour.

    Those of one penalty and about one correlation are counted together.
    """

    penalties: Array
    slopes: Array
    counts: Array

    @classmethod
    def of(cls, correlations: Array, penalties: Array) -> "Maximum":
        """From each one's correlation with its neighbour in a tree, whose whole penalty is no greater."""
        steps = np.ceil(_STEPS * np.sqrt((1 - correlations) / (1 + correlations)))
        counts = np.bincount((penalties * (_STEPS + 1) + steps).astype(np.intp))
        own, steps = np.divmod(np.flatnonzero(counts), _STEPS + 1)
        return cls(own, steps / _STEPS, counts[counts > 0])

    def p_value(self, square: float) -> float:
        square = max(square, 0)
        others = 4 * self.counts @ owens_t(np.sqrt(square + self.penalties), self.slopes)
        return float(np.clip(math.erfc(math.sqrt(square / 2)) + others, LEAST_P_VALUE, 1))

    def critical(self, alpha: float) -> float:
        low, high = 0.0, 100.0
        while high - low > 1e-3:
            middle = (low + high) / 2
            low, high = (middle, high) if self.p_value(middle) > alpha else (low, middle)
        return high


def selected_mean(z: float, critical: float) -> float:
    """A z's mean, given that it was reported for passing `critical`: the mean of its conditional likelihood."""
    means = np.linspace(max(z - 10, 0), z + 10, 401)
    log_likelihood = -((z - means) ** 2) / 2 - np.logaddexp(log_ndtr(means - critical), log_ndtr(-means - critical))
    return min(float(np.average(means, weights=np.exp(log_likelihood - log_likelihood.max()))), z)
