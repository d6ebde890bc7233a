"""Totals of a fixed size that batches of rows are added into."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, cached_property, read_only
from calibrant._kernels.bins import CELLS, EDGES, MARK_SUMS, add_losses, add_rows
from calibrant._kernels.jit import blocks
from calibrant.data.rows import Levels
from calibrant.stats.binning import MASS_SLACK, Binning, equal_width_edges
from calibrant.stats.totals import BinTotals, ratio

SWEEP_BINS = 300  # Every equal-width bin of the sweep is a whole number of these.
_MOST_GROUP_CELLS = 2048
_CELLS_IN_ALL_GROUPS = 1 << 19
_MOST_BYTES = 256 << 20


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


class Batch(NamedTuple):
    """Checked rows, and their losses."""

    values: Array
    outcomes: Array
    labels: Array
    correct: Array
    brier: Array
    nll: Array
    weights: Array | None
    groups: Array | None = None
    units: Array | None = None


@dataclass(frozen=True)
class Layout:
    """What decides the tables' shapes. `binning` has fixed edges."""

    binning: Binning
    weighted: bool
    n_classes: int
    n_units: int
    n_groups: int | None = None
    class_binning: Binning | None = None  # Where each class's probability has totals too.

    @property
    def n_sweep_bins(self) -> int:
        return SWEEP_BINS if self.n_groups is None else 1

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Room for groups doubles as they come, and their grids halve, so that memory stays bounded."""
        room = 1 if self.n_groups is None else 1 << (self.n_groups - 1).bit_length()
        cells = CELLS if self.n_groups is None else min(_CELLS_IN_ALL_GROUPS // room, _MOST_GROUP_CELLS)
        bins, width = self.binning.n_bins + self.n_sweep_bins, 8 if self.weighted else 4
        shapes = {
            "bins": (room, bins, 2, width),
            "grid": (room, cells, 2 * width + MARK_SUMS),
            "scores": (room, 5),
            "classes": (room, self.n_classes),
            "units": (room, self.n_units, bins + 1),
            "cases": (room, 1),
            "sketch": (room, self.n_units),
        }
        if self.class_binning is not None:
            shapes["by_class"] = room, self.n_classes, self.class_binning.n_bins, 2, width
        if 8 * sum(math.prod(shape) for shape in shapes.values()) > _MOST_BYTES:
            what = f"{self.n_groups:,} groups" if self.n_groups else f"{self.n_classes:,} classes"
            problem = f"the totals of {what} would take over {_MOST_BYTES >> 20} MB"
            raise InputError(problem, "Use fewer groups, classes or bins.")
        return shapes


class RunningTotals:
    """Tables whose first axis is the group. All add, except `sketch`, which keeps maxima."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.tables = {name: _aligned_zeros(shape) for name, shape in layout.shapes().items()}

    def add_batch(self, batch: Batch, precision: int) -> None:
        tables, layout = self.tables, self.layout
        values, outcomes, labels, correct, brier, nll, weights, groups, units = (
            None if column is None else read_only(column) for column in batch
        )
        lookup = _lookup(layout.binning, layout.n_sweep_bins, precision, batch.values.dtype)
        for part in blocks(0, len(batch.values), 1):
            # Short sums are made apart, because equal terms added to a long one all round the same way.
            is_apart = tables["bins"].size <= 64 * (part.stop - part.start)
            bins = _aligned_zeros(tables["bins"].shape) if is_apart else tables["bins"]
            rows: Any = (a if a is None else a[part] for a in (values, outcomes, weights, groups, units))
            add_rows(*rows, *lookup, bins, tables["grid"], tables["units"])  # type: ignore[call-arg]
            if is_apart:
                tables["bins"] += bins
        losses: Any = correct, brier, nll, labels, weights, groups
        add_losses(*losses, tables["scores"], tables["classes"])  # type: ignore[call-arg]

    def add(self, other: "RunningTotals", groups: Array | slice = slice(1), units: Array | None = None) -> None:
        """Add other totals, whose groups and units take these places here."""
        for name, table in self.tables.items():
            part = other.tables[name][: other.layout.n_groups]
            if name == "grid" and part.shape[1] > table.shape[1]:
                part = part.reshape(len(part), table.shape[1], -1, table.shape[2]).sum(axis=2)
            if name == "units" and units is not None:
                _deal(part, table, np.arange(len(table))[groups], units)
            elif name == "sketch":
                table[groups] = np.maximum(table[groups], part)
            else:
                table[groups] += part

    def move_units(self, units: Array) -> None:
        """The first units, which are all that hold rows, take these places."""
        table = self.tables["units"][: self.layout.n_groups]
        filled = table[:, : len(units)].copy()
        table[:, : len(units)] = 0
        _deal(filled, table, np.arange(len(table)), units)

    def bin_totals(self, groups: int | slice = 0) -> BinTotals:
        binning = self.layout.binning
        return BinTotals(binning.fixed_edges, self.tables["bins"][groups, : binning.n_bins].copy())

    def sweep_totals(self, n_bins: int) -> BinTotals:
        fine = self.tables["bins"][0, self.layout.binning.n_bins :]
        return BinTotals(equal_width_edges(n_bins), fine.reshape(n_bins, -1, *fine.shape[1:]).sum(axis=1))

    def grid(self, group: int = 0) -> Grid:
        return Grid.of(self.tables["grid"][group])


def _aligned_zeros(shape: tuple[int, ...]) -> Array:
    """So that four sums, which are added at once, never straddle two cache lines."""
    size = math.prod(shape)
    room = np.zeros(size + 3)
    start = -room.__array_interface__["data"][0] // 8 % 4
    return room[start : start + size].reshape(shape)


def _deal(part: Array, table: Array, groups: Array, units: Array) -> None:
    """Add `part[group, unit]` into these places of `table`."""
    if len(np.unique(units)) == len(units):
        table[groups[:, None], units] += part[:, : len(units)]
    else:
        for k, unit in enumerate(units.tolist()):
            table[groups, unit] += part[:, k]


@lru_cache(maxsize=16)
def _lookup(binning: Binning, n_sweep_bins: int, precision: int, dtype: Any) -> tuple[Array, Array]:
    """Both binnings' thresholds, and for each cell the first bin of each that its values can be in."""
    thresholds, first_bins = [], []
    for start, each in ((0, binning), (binning.n_bins, Binning(n_sweep_bins))):
        own = each.thresholds(each.fixed_edges, precision, dtype).astype(np.float64)
        thresholds.append(np.append(own, np.inf))
        first_bins.append(start + np.searchsorted(own, EDGES[:-1]))
    return np.concatenate(thresholds), np.column_stack(first_bins).astype(np.uint16)
