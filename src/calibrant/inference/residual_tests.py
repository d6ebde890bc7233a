"""Tests of calibration whose p-values have a closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.bins.totals import ratio
from calibrant.inference.pooled import Clusters, PooledRows
from calibrant.inference.weights import lacks_an_outcome
from calibrant.kernels.jit import Array
from calibrant.measures.logistic import log_odds_design
from calibrant.measures.ranked import ResidualWalk

# With fewer expected rows of the rarer outcome than this, no limiting law is near.
_FEWEST_EXPECTED = 5.0


@dataclass(frozen=True)
class TestResult:
    """A statistic, and how often a calibrated model would give one as extreme. Either is None where unknown.

    `is_bound` says that the rarer outcome is expected too seldom for the usual law, and that `p_value` is an
    upper bound that needs no such law.
    """

    __test__ = False

    statistic: float | None
    p_value: float | None
    is_bound: bool = False


@dataclass(frozen=True)
class Tests:
    """Five tests of one hypothesis, each most alert to a different kind of error."""

    __test__ = False

    kuiper: TestResult
    ks: TestResult
    spiegelhalter: TestResult
    cox: TestResult
    hosmer_lemeshow: TestResult


def residual_tests(pooled: PooledRows, walk: ResidualWalk) -> Tests:
    tests = {
        "kuiper": _walk_test(pooled, walk.greatest - walk.least, _range_tail, 4),
        "ks": _walk_test(pooled, max(walk.greatest, -walk.least), _maximum_tail, 1),
        "spiegelhalter": _score_test(pooled, lambda values: 1 - 2 * values[None]),
        "cox": _score_test(pooled, log_odds_design),
        "hosmer_lemeshow": _hosmer_lemeshow(pooled),
    }
    if pooled.is_weighted and lacks_an_outcome(pooled.deciles):
        tests = {name: TestResult(test.statistic, None) for name, test in tests.items()}
    return Tests(**tests)


def chi_square_tail(x: float, df: int) -> float:
    """The finite series for whole degrees of freedom."""
    if not 0 < x < math.inf:
        return float(x <= 0)
    powers = (k + df % 2 / 2 for k in range(df // 2))
    series = sum(math.exp(power * math.log(x / 2) - x / 2 - math.lgamma(power + 1)) for power in powers)
    return min(series + df % 2 * math.erfc(math.sqrt(x / 2)), 1.0)


def _maximum_tail(x: float) -> float:
    """The chance that |Brownian motion| reaches x by time 1."""
    return 2 * sum((-1.0) ** k * math.erfc((2 * k + 1) * x / math.sqrt(2)) for k in range(30))


def _range_tail(x: float) -> float:
    """The chance that Brownian motion's range reaches x by time 1."""
    return 4 * sum((-1.0) ** (k - 1) * k * math.erfc(k * x / math.sqrt(2)) for k in range(1, 40))


def _is_sparse(variance: Array, step: Array) -> bool:
    """Whether a sum with these variances, and steps of this size, is too lumpy to be taken as normal."""
    total = variance.sum()
    return bool(total == 0 or total < _FEWEST_EXPECTED * ((variance / total) @ step**2))


def _walk_test(pooled: PooledRows, reach: float, tail: Callable[[float], float], bound: float) -> TestResult:
    """`bound` / x^2 limits the tail at x, by Kolmogorov's inequality."""
    statistic = reach / float(pooled.deciles.total)
    if pooled.clusters is not None:
        return TestResult(statistic, None)
    variance = pooled.variance(pooled.points.values)
    if not variance.any():
        return TestResult(statistic, float(reach == 0))
    x = reach / math.sqrt(variance.sum())
    if _is_sparse(variance, pooled.unit):
        return TestResult(statistic, bound / max(x * x, bound), is_bound=True)
    return TestResult(statistic, 1.0 if x < 0.3 else min(tail(x), 1.0))


def _score_test(pooled: PooledRows, design_of: Callable[[Array], Array]) -> TestResult:
    """Whether the residuals lean on the rows of a design: a z for one row, a chi-square for more."""
    values, zeros, ones = pooled.points
    design, variance = design_of(values), pooled.variance(values)
    score = design @ (ones * (1 - values) - zeros * values)
    if pooled.has_too_few_clusters:
        return TestResult(None, None)
    covariance, is_bound = (design * variance) @ design.T, _is_sparse(variance, pooled.unit)
    if pooled.clusters is not None:
        covariance = _clustered(covariance, pooled.clusters, design_of)
    spreads, axes = np.linalg.eigh(covariance)
    varies = spreads > max(1e-12 * spreads[-1], 0)
    if not varies.any():  # Every value is 0 or 1, or has no part in the test.
        return TestResult(math.inf, 0.0) if score.any() else TestResult(None, None)
    z = (score @ axes)[varies] / np.sqrt(spreads[varies])
    square, df = math.hypot(*z) * math.hypot(*z), len(z)
    p_value = df / max(square, df) if is_bound else chi_square_tail(square, df)
    return TestResult(float(z[0]) if len(design) == 1 else square, p_value, is_bound)


def _clustered(independent: Array, clusters: Clusters, design_of: Callable[[Array], Array]) -> Array:
    """The score's covariance from the clusters' sums, and in no direction less than that of independent rows.

    The sums are not centred, which keeps the test cautious when a few clusters dominate.
    """
    terms = design_of(clusters.values) * (clusters.outcomes - clusters.values)
    sums = clusters.sums(terms)
    # A sample that happens to hold few surprises has small sums, just when its score is lopsided.
    seen = np.square(terms if clusters.weights is None else terms * clusters.weights).sum(axis=1)
    sums *= np.sqrt(np.maximum(ratio(np.diag(independent), seen), 1) * clusters.size / (clusters.size - 1))
    shortfalls, axes = np.linalg.eigh(independent - sums.T @ sums)
    return np.asarray(sums.T @ sums + (axes * shortfalls.clip(min=0)) @ axes.T)


def _hosmer_lemeshow(pooled: PooledRows) -> TestResult:
    """The usual statistic. Its law allows for groups that expect few events, which add to its variance."""
    totals, unit, is_independent = pooled.deciles, pooled.decile_unit, pooled.clusters is None
    variance = unit * ratio(totals.expected_hits * totals.expected_misses, totals.weight)
    varies = variance > 1e-100 * unit**2
    if totals.residual[~varies & (totals.squared_residual > 1e-50 * unit**2)].any():
        return TestResult(math.inf, 0.0 if is_independent else None)
    if not varies.any():
        return TestResult(None, None)
    statistic, mean = float(np.sum(totals.residual[varies] ** 2 / variance[varies])), int(varies.sum())
    if not is_independent:
        return TestResult(statistic, None)
    if _is_sparse(variance, unit):
        return TestResult(statistic, mean / max(statistic, mean), is_bound=True)
    kurtosis = unit[varies] ** 2 / variance[varies] - 6 * unit[varies] / totals.weight[varies]
    # A group that expects next to nothing rarely shows anything, and must not blunt the others.
    spread = 2 * mean + float(kurtosis.clip(0, 20).sum())
    df = max(round(2 * mean**2 / spread), 1)
    return TestResult(statistic, chi_square_tail(df + (statistic - mean) * math.sqrt(2 * df / spread), df))
