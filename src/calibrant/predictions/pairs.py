"""What every binned or ranked measure reads: a probability and a yes-or-no outcome per row."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.ranks import pool_ties
from calibrant.predictions.cached import cached_property


class Levels(NamedTuple):
    """The distinct values in rising order, and the weight of each outcome at each."""

    values: Array
    zeros: Array
    ones: Array


@dataclass(frozen=True, eq=False)
class Pairs:
    """`values` in [0, 1] (float32 or float64), 0/1 `outcomes`, and positive float64 `weights` or None.

    `precision` is that of the source of the values, and decides on which side of a bin edge they fall.
    `log_odds` are those that the values came from, if they did.
    """

    values: Array
    outcomes: Array
    weights: Array | None
    precision: int
    log_odds: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: slice | Array) -> "Pairs":
        weights, log_odds = (None if each is None else each[rows] for each in (self.weights, self.log_odds))
        return Pairs(self.values[rows], self.outcomes[rows], weights, self.precision, log_odds)

    def mean(self, per_row: Array) -> float:
        """The weighted mean of one value per row, summed in float64."""
        if self.weights is None:
            return float(per_row.sum(dtype=np.float64)) / len(per_row)
        return float((per_row * self.weights).sum() / self.weights.sum())

    @cached_property
    def ranked(self) -> "Pairs":
        """The rows in order of value. This is the only sort, and everything that needs ranks shares it."""
        if self.weights is not None:
            return replace(self, log_odds=None).take(np.argsort(self.values))
        # A probability's bits sort as it does, and leave room to carry the outcome through the sort.
        keys = self.values.view(f"u{self.values.itemsize}") << 1
        np.bitwise_or(keys, self.outcomes, out=keys, casting="unsafe")
        keys.sort()
        outcomes = keys.astype(np.uint8) & 1
        keys >>= 1
        return Pairs(keys.view(self.values.dtype), outcomes, None, self.precision)

    @cached_property
    def weight_reached(self) -> Array:
        """The running sum of the weights, of rows that have them."""
        return np.cumsum(cast(Array, self.weights))

    @cached_property
    def levels(self) -> Levels:
        ranked = self.ranked
        out = np.empty((3, len(self)))
        weights = None if ranked.weights is None else read_only(ranked.weights)
        count = pool_ties(read_only(ranked.values), read_only(ranked.outcomes), weights, out)
        return Levels(out[0, :count], out[1, :count], out[2, :count])

    @cached_property
    def ranking(self) -> Levels:
        """`levels`, for measures of order alone: large log-odds stay apart, though their probabilities round to 1."""
        if self.log_odds is None or (self.values.min() > 1e-300 and self.values.max() < 1 - 1e-10):
            return self.levels
        tail = 0.5 / (1 + np.abs(self.log_odds, dtype=np.float64))
        return Pairs(np.where(self.log_odds > 0, 1 - tail, tail), self.outcomes, self.weights, self.precision).levels
