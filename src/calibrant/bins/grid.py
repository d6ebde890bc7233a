"""The fine grid in place of the sorted rows, and how far that can move a result."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.bins.binning import MASS_SLACK, Binning
from calibrant.bins.totals import BinTotals, ratio
from calibrant.kernels.grid import CELLS, EDGES, MARK_SUMS
from calibrant.kernels.jit import Array
from calibrant.predictions.cached import cached_property
from calibrant.predictions.pairs import Levels


class Cuts(NamedTuple):
    """The cell that holds each inner edge of equal-mass bins, the edge, and whether it should have split that cell."""

    cells: Array
    edges: Array
    is_inexact: Array
    closed: str

    def take(self, which: Array) -> "Cuts":
        return Cuts(self.cells[which], self.edges[which], self.is_inexact[which], self.closed)


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells that hold rows: their numbers, ends and totals, and whether each holds more than one value."""

    numbers: Array
    low: Array
    high: Array
    totals: BinTotals
    is_mixed: Array

    @classmethod
    def of(cls, table: Array) -> "Grid":
        """From the kernel's `[cell, sum]`."""
        numbers = np.flatnonzero(table[:, -1])
        edges, filled = EDGES[:: CELLS // len(table)], table[numbers]
        rows, marks, squares = filled[:, -MARK_SUMS:-1].T
        mark = np.rint(marks / rows)
        totals = BinTotals(edges, filled[:, :-MARK_SUMS].reshape(len(numbers), 2, -1))
        is_mixed = (marks != mark * rows) | (squares != mark**2 * rows)
        return cls(numbers, edges[numbers], edges[numbers + 1], totals, is_mixed)

    @cached_property
    def levels(self) -> Levels:
        """Each cell's rows, tied at their mean."""
        zeros, ones = self.totals.by_outcome()[1].T.copy()
        return Levels(self.totals.confidence.clip(self.low, self.high), zeros, ones)

    def points(self, of_squared_weights: bool = False) -> Levels:
        """In each cell, each outcome's rows as two points with the same weight, mean and variance."""
        weight, miss, square = self.totals.miss_moments(of_squared_weights)
        mean = ratio(miss, weight)
        deviation = np.sqrt((ratio(square, weight) - mean**2).clip(min=0))
        values = np.abs(np.arange(2) - (mean + np.array([-1, 1])[:, None, None] * deviation))
        cell, outcome = np.nonzero(weight)
        values = values[:, cell, outcome].clip(self.low[cell], self.high[cell])
        values = np.where(self.is_mixed[cell], values, self.levels.values[cell]).reshape(-1)
        order = np.argsort(values)
        half, outcome = np.tile(weight[cell, outcome] / 2, 2)[order], np.tile(outcome, 2)[order]
        return Levels(values[order], half * (1 - outcome), half * outcome)

    @property
    def certain_rows(self) -> int:
        """Rows at exactly 0 or 1."""
        return int(self.totals.rows[(self.levels.values == 0) | (self.levels.values == 1)].sum())

    def equal_mass_cuts(self, binning: Binning) -> Cuts:
        reached, steps = np.cumsum(self.totals.weight), np.arange(1, binning.n_bins)
        at = np.searchsorted(reached, steps * (reached[-1] / binning.n_bins * (1 - MASS_SLACK)))
        inner = np.where(self.is_mixed, self.high if binning.closed == "right" else self.low, self.levels.values)
        return Cuts(self.numbers[at], inner[at], self.is_mixed[at], binning.closed)

    def merged(self, cuts: Cuts) -> BinTotals:
        bins = np.searchsorted(cuts.cells, self.numbers, "left" if cuts.closed == "right" else "right")
        sums = np.zeros((len(cuts.cells) + 1, *self.totals.sums.shape[1:]))
        filled, firsts = np.unique(bins, return_index=True)
        sums[filled] = np.add.reduceat(self.totals.sums, firsts)
        return BinTotals(np.concatenate([[0.0], cuts.edges, [1.0]]), sums)

    @property
    def movable_residual(self) -> Array:
        """The largest |residual| of any part of each cell."""
        return np.asarray(self.totals.sums[..., 1].max(axis=-1))

    def ece_bound(self, cuts: Cuts) -> float:
        """The true edges lie inside the cut cells. Moving rows between bins whose gaps share a sign changes nothing."""
        place, residual = (
            np.searchsorted(self.numbers, cuts.cells).clip(max=len(self.numbers) - 1),
            self.merged(cuts).residual,
        )
        movable = self.movable_residual[place] * (self.numbers[place] == cuts.cells) * cuts.is_inexact
        signs = np.sign(residual) * (np.abs(residual) > np.append(movable, 0) + np.append(0, movable))
        return float(2 * movable[signs[:-1] * signs[1:] <= 0].sum() / self.totals.total)

    @property
    def auroc_bound(self) -> float:
        """Pairs within a cell count a half, and could have counted 0 or 1."""
        _, zeros, ones = self.levels
        return float(ratio(zeros @ (ones * self.is_mixed) / 2, zeros.sum() * ones.sum()))

    @property
    def isotonic_bound(self) -> float:
        """Of MCB and DSC. A fit that may rise within cells gains at most its rise there times this much."""
        _, zeros, ones = self.levels
        return float(2 * (zeros * ones / (zeros + ones) * self.is_mixed).max() / self.totals.total)

    @property
    def average_precision_bound(self) -> float:
        """Each 1's precision lies between those of the worst and the best order in its cell."""
        zeros, ones = self.levels.zeros[::-1], self.levels.ones[::-1]
        found, flagged = np.cumsum(ones), np.cumsum(zeros + ones)
        ranges = ratio(found, flagged - zeros) - ratio(found - ones, flagged - ones)
        return float(ratio((ones * self.is_mixed[::-1]) @ ranges, ones.sum()))
