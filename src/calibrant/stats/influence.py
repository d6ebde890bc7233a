"""Standard errors from each row's effect on an estimate, for rows that may be weighted, clustered or paired."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array, read_only
from calibrant._kernels.bins import find_bins
from calibrant.data.rows import Levels
from calibrant.stats.intervals import student_quantile
from calibrant.stats.residual_tests import Clusters, PooledRows
from calibrant.stats.totals import ratio

# From values and outcomes to `[estimate, row]`: how far one more unit of weight there would move each estimate.
Effects = Callable[[Array, Array], Array]

MOST_ROWS = 1 << 15
_MOST_SHARE = 0.9
_QUANTILES = np.linspace(0, 1, 25)[1:-1]


class Variances(NamedTuple):
    """Each estimate's variance, and that variance's degrees of freedom."""

    variance: Array
    degrees: Array

    @classmethod
    def of_sums(cls, squares: Array, fourth_powers: Array, are_clusters: bool) -> "Variances":
        """Satterthwaite's degrees are few where a handful of pulls make up the variance.

        Clusters' sums are skewed, and a sample without the rare bad one looks steady, so only half of theirs count.
        """
        degrees = ratio((1 if are_clusters else 2) * squares**2, fourth_powers)
        return cls(squares, np.where(squares > 0, np.maximum(degrees, 2), np.inf))

    @classmethod
    def of_pulls(cls, pulls: Array, are_clusters: bool) -> "Variances":
        """From `[unit, estimate]`: how far each independent unit moves each estimate."""
        squares = pulls * pulls
        return cls.of_sums(squares.sum(axis=0), np.einsum("ij,ij->j", squares, squares), are_clusters)

    def quantiles(self, alpha: float) -> Array:
        """Student's, for two-sided intervals."""
        return np.array([student_quantile(alpha / 2, own) for own in self.degrees.tolist()])

    def margins(self, alpha: float) -> Array:
        return np.asarray(self.quantiles(alpha) * np.sqrt(self.variance))


def by_outcome(levels: Levels) -> Array:
    """The weight of the 0s and of the 1s."""
    return np.array([levels.zeros.sum(), levels.ones.sum()])


def typical_weights(pooled: PooledRows) -> Array:
    """What one row of each outcome weighs. An outcome's weight over this is Kish's effective number of its rows."""
    return ratio(by_outcome(pooled.squared), by_outcome(pooled.points))


def outcome_shares(clusters: Clusters) -> Array:
    """`[unit, outcome]`: each unit's part of the outcome's weight."""
    places = 2 * clusters.numbers + clusters.outcomes
    sums = np.bincount(places, clusters.weights, 2 * int(clusters.numbers.max()) + 2).reshape(-1, 2).astype(np.float64)
    return ratio(sums, sums.sum(axis=0))


def jackknife_divisors(clusters: Clusters) -> Array:
    """The share of the weight that is left without each unit, of the outcome that it holds most of."""
    return np.asarray(1 - np.maximum(*outcome_shares(clusters).T).clip(max=_MOST_SHARE))


def jackknife_pulls(clusters: Clusters, effects: Array) -> Array:
    """`[unit, estimate]`: how far leaving each unit out moves the estimates."""
    return np.asarray(clusters.sums(effects) / jackknife_divisors(clusters)[:, None])


def variances_of(pooled: PooledRows, effects: Effects, contrasts: Array | None = None) -> Variances:
    """Of the estimates or, given `contrasts[combination, estimate]`, of those combinations of them."""
    if (clusters := pooled.clusters) is not None:
        pulls = jackknife_pulls(clusters, effects(clusters.values, clusters.outcomes))
        return Variances.of_pulls(pulls if contrasts is None else pulls @ contrasts.T, are_clusters=True)
    values, weights = pooled.squared.values, np.array(pooled.squared[1:])
    outcomes, places = np.nonzero(weights)
    own, weights = effects(values[places], outcomes), weights[outcomes, places]
    squares = (own if contrasts is None else contrasts @ own) ** 2
    # A pull is a row's weight times its effect.
    fourth_powers = (squares * typical_weights(pooled)[outcomes]) ** 2 @ weights
    return Variances.of_sums(squares @ weights, fourth_powers, are_clusters=False)


def balanced_quantiles(levels: Levels, shares: Array) -> Array:
    """Of the values, with the two outcomes weighing the same, so that a rare one has its say."""
    reached = np.cumsum(ratio(np.array(levels[1:]), by_outcome(levels)[:, None]).sum(axis=0))
    return np.asarray(levels.values[np.searchsorted(reached, shares * reached[-1] * (1 - 1e-9))])


def compacted(clusters: Clusters, levels: Levels, thresholds: Array) -> Clusters:
    """A copy in which very many rows are merged within their unit, their outcome and a narrow range of values.

    No range straddles one of the `thresholds`, which belong to the range above them.
    """
    if len(clusters.values) <= MOST_ROWS:
        weights = None if clusters.weights is None else clusters.weights.copy()
        return clusters._replace(values=clusters.values.copy(), outcomes=clusters.outcomes.copy(), weights=weights)
    cuts = range_cuts(thresholds, balanced_quantiles(levels, _QUANTILES))
    values, outcomes, weights, numbers = merged_rows(range_sums(clusters, cuts, int(clusters.numbers.max()) + 1), cuts)
    return clusters._replace(values=values, outcomes=outcomes, weights=weights, numbers=numbers)


def range_cuts(thresholds: Array, others: Array) -> Array:
    return read_only(np.unique(np.r_[0, 0.5, np.nextafter(np.append(thresholds, 1), 0), others]))


def range_sums(clusters: Clusters, cuts: Array, n_units: int) -> Array:
    """`[weight or weighted value, 2 * unit + outcome, range]`."""
    find_bins(read_only(clusters.values), cuts, cells := np.empty(len(clusters.values), np.int64))
    cells += (2 * clusters.numbers + clusters.outcomes) * (len(cuts) + 1)
    weights, shape = clusters.weights, (2, 2 * n_units, len(cuts) + 1)
    terms = weights, clusters.values if weights is None else weights * clusters.values
    return np.array([np.bincount(cells, own, shape[1] * shape[2]) for own in terms], np.float64).reshape(shape)


def merged_rows(sums: Array, cuts: Array) -> tuple[Array, Array, Array, Array]:
    """The value, outcome, weight and unit of one row for each filled cell of `range_sums`."""
    weight, total = sums
    place, cell = np.nonzero(weight)
    means = (total[place, cell] / weight[place, cell]).clip(
        np.append(0, np.nextafter(cuts, 1))[cell], np.append(cuts, 1)[cell]
    )
    return means, place % 2, weight[place, cell], place // 2
