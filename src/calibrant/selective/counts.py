"""Rows counted on a grid of short decimals, which stand in for them where they are too many to hold.

Each value is rounded down to the grid. A threshold on the grid then accepts the same rows before and after, so its
counts are exact, and the tests that certify it hold for any set of thresholds.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from calibrant._base.types import Array
from calibrant.data.predictions import Predictions
from calibrant.data.scores import FLOAT32, rounded


@cache
def _grid() -> Array:
    """Four significant digits of the distance from 0 or 1, and above 1 of the log-odds. Fewer are on it too."""
    digits, scales = np.arange(1000, 10_000), 10.0 ** np.arange(4, 15)[:, None]
    distances, is_near = digits / scales, digits / scales <= 0.5
    log_odds = digits * 10.0 ** np.arange(9)[:, None] / 100
    return np.unique(np.r_[0, 1, distances[is_near], ((scales - digits) / scales)[is_near], log_odds.ravel()])


@cache
def _cuts(is_single: bool) -> Array:
    """As a rule compares them: in the scores' own precision."""
    return rounded(_grid(), FLOAT32).astype(np.float32) if is_single else _grid()


def grid_counts(values: Array, kinds: Array) -> Array:
    """`[kind, point]`: how many rows of each of four kinds round down to each point of the grid."""
    cuts = _cuts(values.dtype == np.float32)
    counts = np.zeros((4, len(cuts)), np.int64)
    for kind, out in enumerate(counts):
        if len(own := np.sort(values[kinds == kind])):
            first, stop = np.searchsorted(cuts, own[[0, -1]], side="right")
            out[first - 1 : stop] = np.diff(np.searchsorted(own, cuts[first:stop]), prepend=0, append=len(own))
    return counts


def count_of(chosen: Array, counts: Array | None) -> int:
    """How many rows are chosen, where each stands for so many."""
    return int(np.count_nonzero(chosen) if counts is None else counts[chosen].sum())


@dataclass(frozen=True, eq=False)
class Counted:
    """Many rows as `grid_counts`, whose kind is 1 for a right answer plus 2 for an event.

    `graded` is a few of the rows, which tell what they all are, with all their counts of rows left out.
    """

    graded: Predictions
    table: Array

    def rows(self) -> tuple[Array, Array, Array, Array]:
        """A value, whether it is right, whether it is an event, and a count, for each filled cell."""
        kinds, points = np.nonzero(self.table)
        return _grid()[points], kinds % 2 == 1, kinds > 1, self.table[kinds, points].astype(np.float64)
