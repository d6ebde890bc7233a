"""Intervals for the population's binned ECE and RMS error, from bin totals alone."""

import math
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.stats.totals import BinTotals, ratio

_AS_NORMAL = 1e8  # Degrees of freedom.
_REACH = 9.0  # A normal density falls by 1e-17 over this distance.

_CLEAR_DEPENDENCE = 3.0  # In standard errors.
_FEW_ROWS = 15  # Of the rarer outcome. So few may not show that weights follow it.

# The neighbours' hint: its decay with distance, its weight, and the standard errors charged for passing it over.
_DECAY, _TRUST, _CHARGE = 0.7, 0.6, 0.4
_ITERATIONS = 12
_SQRT_2_OVER_PI = math.sqrt(2 / math.pi)
_erfc = np.frompyfunc(math.erfc, 1, 1)

_FEW = 16  # Up to here, Python's floats are faster than arrays.


def normal_quantile(upper_tail: float) -> float:
    return -NormalDist().inv_cdf(upper_tail)


def student_quantile(upper_tail: float, degrees: float) -> float:
    """For a tail under a half, by Newton's method on w = sqrt(d ln(1 + t^2 / d)), whose law is nearly normal."""
    w = normal_quantile(upper_tail)
    if degrees > _AS_NORMAL or not w:
        return w
    scale = math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)) / (degrees * math.sqrt(math.pi))
    offsets, weights = _quadrature()
    w, step = w * (8 * degrees + 3) / (8 * degrees + 1), math.inf
    while abs(step) > 1e-5:
        squares = (w + offsets) ** 2
        density = np.exp(squares / -2) * np.sqrt(squares / -np.expm1(squares / -degrees))
        tail = float(density @ weights)
        step = math.log(scale * tail / upper_tail) * tail / float(density[0])
        w = max(w + step, w / 2)
    return math.sqrt(degrees * math.expm1(min(w * w / degrees, 700)))


@cache
def _quadrature() -> tuple[Array, Array]:
    """Gauss and Legendre's rule from 0 to the reach, after a first point at 0 that has no weight."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    return np.append(0, (nodes + 1) * _REACH / 2), np.append(0, weights * _REACH / 2)


def row_weight(totals: BinTotals) -> Array:
    """The weight that one independent row carries in each bin.

    Where weights are set before the outcome, it follows from the rows as they are. Where they follow
    the outcome, as when classes are balanced, a row with the other outcome would have had another weight.
    """
    rows, weight, squared = totals.by_outcome()
    if np.array_equal(rows, weight) and np.array_equal(rows, squared):
        return np.ones(totals.weight.shape)
    fixed = ratio(totals.fixed_weight_variance, totals.bernoulli_variance)
    fixed = np.where(fixed > 0, fixed, ratio(totals.squared_weight, totals.weight))
    by_outcome, is_in_doubt = _by_outcome(totals), rows.sum(axis=-2).min(axis=-1, keepdims=True) <= _FEW_ROWS
    return np.where(_follow_outcome(totals)[..., None], by_outcome, np.maximum(fixed, by_outcome * is_in_doubt))


def lacks_an_outcome(totals: BinTotals) -> Array:
    """Weighted rows then say nothing of what a row with the other outcome would weigh, so no variance is known."""
    return np.asarray(~totals.by_outcome()[0].any(axis=-2).all(axis=-1))


def null_variance(totals: BinTotals) -> Array:
    """W: the variance of each bin's residual if the model is calibrated."""
    return np.asarray(row_weight(totals) * totals.bernoulli_variance)


def unseen_row_weight(totals: BinTotals) -> Array:
    """The weight of one more row, for the terms that allow for errors not yet seen."""
    squared = np.maximum(totals.squared_weight.sum(axis=-1), (row_weight(totals) * totals.weight).sum(axis=-1))
    return ratio(squared, totals.total)


def _follow_outcome(totals: BinTotals) -> Array:
    """Whether, within bins, the 1s weigh clearly more or less than shuffling the outcomes would leave them."""
    rows, weight, _ = totals.by_outcome()
    mean = ratio(totals.weight, totals.rows)
    variance = np.maximum(ratio(totals.squared_weight, totals.rows) - mean**2, 0)
    excess = (weight[..., 1] - rows[..., 1] * mean).sum(axis=-1)
    spread = (ratio(rows[..., 0] * rows[..., 1], totals.rows - 1) * variance).sum(axis=-1)
    return np.asarray(excess**2 > _CLEAR_DEPENDENCE**2 * spread + (1e-9 * totals.total) ** 2)


def _by_outcome(totals: BinTotals) -> Array:
    """Each outcome's size-biased mean weight, mixed by its part of the variance.

    One row typical of the outcome over all bins is added, to stand in where a bin has none.
    """
    rows, weight, squared = totals.by_outcome()
    padded = [sums + ratio(sums.sum(-2, keepdims=True), rows.sum(-2, keepdims=True)) for sums in (squared, weight)]
    typical = ratio(*padded)
    return np.asarray(typical[..., 1] + (typical[..., 0] - typical[..., 1]) * totals.confidence)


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


def wilson_reach(z: Any, variance: Any, extreme: Any) -> Any:
    """z standard errors, with Wilson's allowance: units that pull by `extreme` may be commoner than they were here."""
    return z * (z * extreme / 2 + (variance + (z * extreme / 2) ** 2) ** 0.5)


def have_equal_weights(totals: BinTotals) -> Array:
    return np.asarray(totals.effective_rows >= totals.rows.sum(axis=-1) * (1 - 1e-9))


class GapSum(NamedTuple):
    """n times the ECE of independent rows of equal weight, as its limits see it. docs/intervals.md has the formulas.

    Attributes:
        cautious: G, from these `scale`s and `angle`s. `variance` is G's, and that of the plug-in sum too.
    """

    totals: BinTotals
    cautious: Array
    variance: Array
    scale: Array
    angle: Array

    @classmethod
    def of(cls, totals: BinTotals, with_neighbours: bool = True) -> "GapSum":
        """Real gaps are smooth, so a bin's neighbours hint at its sign, and they do so without its own noise."""
        if totals.is_weighted:
            totals = _without_weights(totals)
        residual, variance = totals.residual, np.maximum(totals.squared_residual, totals.bernoulli_variance)
        scale, angle = soft_sign(residual, variance, totals.rows)
        cautious = cautious_gap_sum(residual, scale, angle)
        spread = np.maximum(totals.squared_residual.sum(axis=-1), totals.bernoulli_variance.sum(axis=-1))
        if with_neighbours:
            hint = ratio(_around(residual, _DECAY), np.sqrt(_around(scale**2, _DECAY**2))).clip(-2, 2)
            busy_bins = ratio(scale.sum(axis=-1) ** 2, (scale**2).sum(axis=-1))[..., None]
            trust = _TRUST * ((busy_bins - 1) / 3).clip(0, 1)
            helped_angle = (ratio(residual, scale) + trust * hint).clip(-np.pi / 2, np.pi / 2)
            # Where gaps alternate the hint misleads. The plain sum then serves, less a charge for the choice.
            helped, plain = cautious_gap_sum(residual, scale, helped_angle), cautious - _CHARGE * np.sqrt(spread)
            cautious, angle = np.maximum(helped, plain), np.where((helped >= plain)[..., None], helped_angle, angle)
        spread = np.maximum(spread - ratio(np.maximum(cautious, 0) ** 2, totals.total), 0)
        return cls(totals, cautious, spread, scale, angle)

    @property
    def plug_in(self) -> Array:
        return np.asarray(np.abs(self.totals.residual).sum(axis=-1))

    def upper(self, z: float) -> Array:
        """The plug-in sum, less the least that noise can have added to it, plus z standard errors.

        Noise adds least if gaps are in proportion to it. How much then depends on the limit itself, so it is iterated.
        """
        noise = self.totals.centred_squared_residual.clip(min=0)
        spread, variance, plug_in = np.sqrt(noise).sum(axis=-1), noise.sum(axis=-1), self.plug_in
        limit, per_spread = plug_in + wilson_reach(z, self.variance, 1), ratio(np.ones_like(spread), spread)
        for _ in range(_ITERATIONS):
            t = np.maximum(limit, 0) * per_spread
            added = _SQRT_2_OVER_PI * np.exp(t * t / -2) - t * np.asarray(_erfc(t / math.sqrt(2)), np.float64)
            remaining = np.maximum(self.variance - added * (2 * t + added) * variance, 0)
            limit = plug_in - spread * added + wilson_reach(z, remaining, 1)
        return np.asarray(np.maximum(limit, 0))


def _without_weights(totals: BinTotals) -> BinTotals:
    """The totals that rows of equal weight would have if that weight were 1."""
    sums = totals.sums[..., :4].copy()
    sums[..., :3] *= ratio(totals.rows.sum(axis=-1), totals.total)[..., None, None, None]
    return BinTotals(totals.edges, sums)


def _around(values: Array, decay: float) -> Array:
    """For each bin, the sum of the others' values times `decay` to the power of their distance."""
    sums = np.zeros((2, *values.shape))
    sums[0, ..., 1:], sums[1, ..., 1:] = values[..., :-1], values[..., :0:-1]
    for step in 1, 2, 4, 8, 16, 32:  # Each doubles the reach, and bins beyond it count for nothing.
        sums[..., step:] += decay**step * sums[..., :-step]
    return np.asarray(decay * (sums[0] + sums[1, ..., ::-1]))


def ece_interval(totals: BinTotals, confidence_level: float) -> tuple[Array, Array]:
    """The soft-sign interval. It always holds the plug-in ECE, and reaches 0 when noise explains it."""
    z, gap = normal_quantile((1 - confidence_level) / 2), GapSum.of(totals)
    ends = np.array([gap.cautious - z * np.sqrt(gap.variance), np.maximum(gap.upper(z), gap.plug_in)])
    ends = ratio(ends, gap.totals.total).clip(0, 1)
    if totals.is_weighted:
        ends = np.where(have_equal_weights(totals), ends, _weighted_ece_interval(totals, confidence_level))
    return ends[0], ends[1]


def _weighted_ece_interval(totals: BinTotals, confidence_level: float) -> tuple[Array, Array]:
    """It takes nothing from neighbours and nothing off for noise, which is shown to be safe only without weights."""
    alpha = 1 - confidence_level
    z, z_strict = normal_quantile(alpha / 2), normal_quantile(alpha / 8)
    residual, n = totals.residual, totals.total
    variance = row_variance(totals)
    effective = ratio(totals.weight**2, totals.squared_weight)
    cautious = cautious_gap_sum(residual, *soft_sign(residual, variance, effective))
    absolute = np.abs(residual).sum(axis=-1)
    # Rows vary about the ECE, not about 0.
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
    share, gap = ratio(totals.weight, totals.total[..., None]), totals.gaps()
    noise = share * np.maximum(
        ratio(totals.centred_squared_residual, totals.pair_weight()), ratio(null_variance(totals), totals.weight**2)
    )
    effective = ratio(totals.weight**2, totals.squared_weight)
    variance_at_zero = 2 * (noise**2 * effective / np.maximum(effective - 1, 1)).sum(axis=-1)
    signal = share * gap**2 + noise
    growth = ratio((signal * (4 * n[..., None] * noise + gap**2)).sum(axis=-1), signal.sum(axis=-1))
    moments = np.array([totals.debiased_mean_square(), noise.sum(axis=-1), variance_at_zero, growth, n]).reshape(5, -1)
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
