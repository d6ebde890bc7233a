"""Tests of calibration whose p-values have a closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array, cached_property
from calibrant.data.rows import Levels, Pairs
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import are_enough, as_units
from calibrant.stats.intervals import lacks_an_outcome, row_weight
from calibrant.stats.ranked import ResidualWalk, condensed
from calibrant.stats.totals import BinTotals, count_pairs, ratio

DECILES = Binning(10, "quantile")

# With fewer expected rows of the rarer outcome than this, no limiting law is near.
_FEWEST_EXPECTED = 5.0


class Clusters(NamedTuple):
    """Rows in float64, and the number of each one's unit: its cluster, or a union of clusters if they are many."""

    values: Array
    outcomes: Array
    weights: Array | None
    numbers: Array
    size: int
    is_enough: bool

    @classmethod
    def of(cls, pairs: Pairs, numbers: Array) -> "Clusters":
        weight = np.bincount(numbers, pairs.weights)
        size, is_enough = int(np.count_nonzero(weight)), are_enough(weight)
        units = as_units(numbers, len(weight))[0].astype(np.intp, copy=False)
        return cls(pairs.values.astype(np.float64, copy=False), pairs.outcomes, pairs.weights, units, size, is_enough)

    def sums(self, terms: Array) -> Array:
        """`[term, row]` into `[cluster, term]`, weighted."""
        weighted = terms if self.weights is None else terms * self.weights
        return np.column_stack([np.bincount(self.numbers, term) for term in weighted])


@dataclass(frozen=True, eq=False)
class PooledRows:
    """Rows, pooled as far as inference allows.

    Attributes:
        points: The condensed levels.
        squared: The same for the squares of the weights.
        deciles: Totals on ten bins of equal mass.
        clusters: The rows themselves, where they are not independent and are at hand.
        n_clusters: None where rows are independent.
    """

    points: Levels
    squared: Levels
    deciles: BinTotals
    clusters: Clusters | None
    is_weighted: bool
    n_clusters: int | None

    @classmethod
    def of(cls, pairs: Pairs, numbers: Array | None = None) -> "PooledRows":
        clusters = None if numbers is None else Clusters.of(pairs, numbers)
        points = condensed(pairs.levels)
        squared = points if pairs.weights is None else condensed(_squared_weights(pairs))
        return cls(
            points,
            squared,
            count_pairs(pairs, DECILES),
            clusters,
            pairs.weights is not None,
            clusters and clusters.size,
        )

    def in_full(self, pairs: Pairs) -> "PooledRows":
        """The same rows with their levels not condensed."""
        squared = pairs.levels if pairs.weights is None else _squared_weights(pairs)
        return replace(self, points=pairs.levels, squared=squared)

    @cached_property
    def decile_unit(self) -> Array:
        return row_weight(self.deciles)

    def unit_at(self, values: Array) -> Array:
        """The weight that one independent row carries at each value."""
        filled = np.flatnonzero(self.deciles.rows)  # An empty bin has no row weight.
        return np.asarray(self.decile_unit[filled][np.searchsorted(self.deciles.edges[filled[:-1] + 1], values)])

    @cached_property
    def unit(self) -> Array:
        return self.unit_at(self.points.values)

    @property
    def has_too_few_clusters(self) -> bool:
        return self.n_clusters is not None and not (self.clusters and self.clusters.is_enough)

    def variance(self, chance: Array) -> Array:
        """Of each point's weight of 1s, if its rows are independent and have this chance of a 1."""
        return np.asarray((self.points.zeros + self.points.ones) * self.unit * chance * (1 - chance))


def _squared_weights(pairs: Pairs) -> Levels:
    ranked = pairs.ranked
    squares = np.square(np.asarray(ranked.weights))
    ones = squares * ranked.outcomes
    return Levels(ranked.values.astype(np.float64), squares - ones, ones)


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
    if pooled.n_clusters is not None:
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
    totals, unit, is_independent = pooled.deciles, pooled.decile_unit, pooled.n_clusters is None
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


def log_odds_design(values: Array) -> Array:
    """The rows (1, log-odds); both are 0 for a value of 0 or 1."""
    is_inside = (values > 0) & (values < 1)
    inside = np.where(is_inside, values, 0.5)
    return np.array([is_inside, np.log(inside / (1 - inside))], dtype=np.float64)
