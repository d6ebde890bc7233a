"""What the unbinned tests and intervals know of the rows, and of how much they vary."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.bins import Binning, BinTotals, count_pairs
from calibrant.inference.clusters import are_enough, as_units
from calibrant.inference.weights import row_weight
from calibrant.kernels.jit import Array
from calibrant.measures.condensed import condensed
from calibrant.predictions.cached import cached_property
from calibrant.predictions.pairs import Levels, Pairs

DECILES = Binning(10, "quantile")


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
        clusters: The rows themselves, where they are not independent.
    """

    points: Levels
    squared: Levels
    deciles: BinTotals
    clusters: Clusters | None
    is_weighted: bool

    @classmethod
    def of(cls, pairs: Pairs, numbers: Array | None = None) -> "PooledRows":
        clusters = None if numbers is None else Clusters.of(pairs, numbers)
        points = condensed(pairs.levels)
        squared = points if pairs.weights is None else condensed(_squared_weights(pairs))
        return cls(points, squared, count_pairs(pairs, DECILES), clusters, pairs.weights is not None)

    def in_full(self, pairs: Pairs) -> "PooledRows":
        """The same rows with their levels not condensed."""
        squared = pairs.levels if pairs.weights is None else _squared_weights(pairs)
        return PooledRows(pairs.levels, squared, self.deciles, self.clusters, self.is_weighted)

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
        return self.clusters is not None and not self.clusters.is_enough

    def variance(self, chance: Array) -> Array:
        """Of each point's weight of 1s, if its rows are independent and have this chance of a 1."""
        return np.asarray((self.points.zeros + self.points.ones) * self.unit * chance * (1 - chance))


def _squared_weights(pairs: Pairs) -> Levels:
    ranked = pairs.ranked
    squares = np.square(np.asarray(ranked.weights))
    ones = squares * ranked.outcomes
    return Levels(ranked.values.astype(np.float64), squares - ones, ones)
