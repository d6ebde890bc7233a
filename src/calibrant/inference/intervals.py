"""Intervals for the population's binned ECE and RMS error, from bin totals alone."""

from typing import Any

import numpy as np

from calibrant.bins.totals import BinTotals, ratio
from calibrant.inference.quantiles import normal_quantile
from calibrant.inference.weights import null_variance, unseen_row_weight
from calibrant.kernels.jit import Array
from calibrant.measures.binned import debiased_mean_square, gaps, pair_weight

_FEW = 16  # Up to here, Python's floats are faster than arrays.


def row_variance(totals: BinTotals) -> Array:
    """Of each bin's residual. A bin with no error yet looks steady, so calibration's variance is a floor."""
    return np.asarray(np.maximum(totals.squared_residual, null_variance(totals)))


def soft_sign(residual: Array, variance: Array, rows: Array) -> tuple[Array, Array]:
    """Each bin's scale s and angle x. sin x is the sign of the gap, softened where noise leaves it in doubt."""
    scale = np.sqrt(variance * (1 + ratio(np.ones_like(rows), rows)))
    return scale, np.clip(ratio(residual, scale), -np.pi / 2, np.pi / 2)


def cautious_gap_sum(residual: Array, scale: Array, angle: Array) -> Array:
    """G: by Stein's identity, an estimate of the sum of |gaps| that noise does not inflate."""
    return np.asarray((residual * np.sin(angle) - scale * np.cos(angle)).sum(axis=-1))


def wilson_reach(z: float, variance: Any, extreme: Any) -> Any:
    """z standard errors, with Wilson's allowance: units that pull by `extreme` may be commoner than they were here."""
    return z * (z * extreme / 2 + (variance + (z * extreme / 2) ** 2) ** 0.5)


def ece_interval(totals: BinTotals, confidence_level: float) -> tuple[Array, Array]:
    """The soft-sign interval. It always holds the plug-in ECE, and reaches 0 when noise explains it."""
    alpha = 1 - confidence_level
    z, z_strict = normal_quantile(alpha / 2), normal_quantile(alpha / 8)
    residual, n = totals.residual, totals.total
    variance = row_variance(totals)
    effective = ratio(totals.weight**2, totals.squared_weight)
    cautious = cautious_gap_sum(residual, *soft_sign(residual, variance, effective))
    absolute = np.abs(residual).sum(axis=-1)
    # Rows vary about the ECE, not about 0. Without weights, this takes G^2 / n off the variance.
    heavy = ratio((np.sign(residual) * totals.twice_weighted_residual).sum(axis=-1), absolute)
    centring = ratio(np.maximum(cautious, 0), n) ** 2 * (totals.squared_weight.sum(axis=-1) - 2 * n * heavy)
    spread = np.maximum(variance.sum(axis=-1) + centring, 0)
    # The second bound, |accuracy - mean confidence|, helps where gaps are small and share a sign.
    low = np.maximum(cautious - z * np.sqrt(spread), np.abs(residual.sum(axis=-1)) - z_strict * np.sqrt(spread))
    high = absolute + wilson_reach(z, spread, unseen_row_weight(totals))
    return ratio(np.maximum(low, 0), n), np.minimum(ratio(high, n), 1)


def rms_interval(totals: BinTotals, confidence_level: float) -> tuple[Array, Array]:
    """Invert a moment-matched chi-square law of the debiased mean squared gap."""
    n = ratio(totals.total, unseen_row_weight(totals))
    share, gap = ratio(totals.weight, totals.total[..., None]), gaps(totals)
    noise = share * np.maximum(
        ratio(totals.centred_squared_residual, pair_weight(totals)), ratio(null_variance(totals), totals.weight**2)
    )
    effective = ratio(totals.weight**2, totals.squared_weight)
    variance_at_zero = 2 * (noise**2 * effective / np.maximum(effective - 1, 1)).sum(axis=-1)
    signal = share * gap**2 + noise
    growth = ratio((signal * (4 * n[..., None] * noise + gap**2)).sum(axis=-1), signal.sum(axis=-1))
    moments = np.array([debiased_mean_square(totals), noise.sum(axis=-1), variance_at_zero, growth, n]).reshape(5, -1)
    z = normal_quantile((1 - confidence_level) / 2)
    if n.size > _FEW:
        low, high = invert_chi_square(z, *moments)
    else:
        low, high = np.array([invert_chi_square(z, *row) for row in moments.T.tolist()]).T
    return low.reshape(n.shape), high.reshape(n.shape)


def invert_chi_square(
    z: float, observed: Any, bias: Any, variance_at_zero: Any, growth: Any, n: Any
) -> tuple[Any, Any]:
    """The RMS errors t at which `observed` is plausible, its variance being that at zero plus growth * t^2 / n.

    It takes floats or arrays, and so has no branches.
    """

    def quantile(error: Any, side: int) -> Any:
        """Wilson and Hilferty's quantile of the estimate, were `error` the truth."""
        square = error * error
        mean = square + bias
        variance = variance_at_zero + square * ((growth - square) * (growth > square) + (side < 0) / n) / n
        shape = variance / (9 * mean * mean + 1e-300)
        root = 1 - shape + side * z * shape**0.5
        return mean * (root * (root > 0)) ** 3 - bias

    def solve(side: int, target: Any) -> Any:
        low = 0.0
        for halving in range(1, 41):
            low = low + (quantile(low + 0.5**halving, side) < target) * 0.5**halving
        return low + 0.5**41

    estimate = observed * (observed > 0) + 0.0
    low = solve(1, observed) * (quantile(0.0, 1) < observed)
    return np.minimum(low, estimate**0.5), np.minimum(solve(-1, estimate) + z**2 / (2 * n), 1.0)
