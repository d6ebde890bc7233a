"""Totals of a fixed size that batches of rows are added into."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from calibrant.bins.binning import Binning, equal_width_edges
from calibrant.bins.grid import Grid
from calibrant.bins.totals import BinTotals
from calibrant.kernels import grid as kernels
from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.pool import blocks
from calibrant.predictions import InputError

SWEEP_BINS = 300  # Every equal-width bin of the sweep is a whole number of these.
_MOST_GROUP_CELLS = 2048
_CELLS_IN_ALL_GROUPS = 1 << 19
_MOST_BYTES = 256 << 20
_MOST_WAITING = 8192  # Rows.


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

    @property
    def n_sweep_bins(self) -> int:
        return SWEEP_BINS if self.n_groups is None else 1

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Room for groups doubles as they come, and their grids halve, so that memory stays bounded."""
        room = 1 if self.n_groups is None else 1 << (self.n_groups - 1).bit_length()
        cells = kernels.CELLS if self.n_groups is None else min(_CELLS_IN_ALL_GROUPS // room, _MOST_GROUP_CELLS)
        bins, width = self.binning.n_bins + self.n_sweep_bins, 8 if self.weighted else 4
        shapes = {
            "bins": (room, bins, 2, width),
            "grid": (room, cells, 2 * width + kernels.MARK_SUMS),
            "scores": (room, 5),
            "classes": (room, self.n_classes),
            "units": (room, self.n_units, bins + 1),
            "cases": (room, 1),
            "sketch": (room, self.n_units),
        }
        if 8 * sum(math.prod(shape) for shape in shapes.values()) > _MOST_BYTES:
            what = f"{self.n_groups:,} groups" if self.n_groups else f"{self.n_classes:,} classes"
            problem = f"the totals of {what} would take over {_MOST_BYTES >> 20} MB"
            raise InputError(problem, "Use fewer groups, classes or bins.")
        return shapes


class RunningTotals:
    """Tables whose first axis is the group. All add, except `sketch`, which keeps maxima."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._tables = {name: _aligned_zeros(shape) for name, shape in layout.shapes().items()}
        self._waiting: list[list[Any]] = []
        self._rows_waiting = self._precision = 0

    @property
    def tables(self) -> dict[str, Array]:
        self._add_waiting()
        return self._tables

    def add_batch(self, batch: Batch, precision: int) -> None:
        """Small batches are copied, and added together later: calling the kernels would take longer than their rows."""
        if precision != self._precision:
            self._add_waiting()
            self._precision = precision
        if len(batch.values) > _MOST_WAITING // 4 or batch.units is not None:  # Units may move between batches.
            self._add(batch)
            return
        self._waiting.append([None if column is None else column.copy() for column in batch])
        self._rows_waiting += len(batch.values)
        if self._rows_waiting >= _MOST_WAITING:
            self._add_waiting()

    def _add_waiting(self) -> None:
        if self._waiting:
            columns = zip(*self._waiting, strict=True)
            self._add(Batch._make([None if parts[0] is None else np.concatenate(parts) for parts in columns]))
            self._waiting, self._rows_waiting = [], 0

    def _add(self, batch: Batch) -> None:
        tables, layout = self._tables, self.layout
        values, outcomes, labels, correct, brier, nll, weights, groups, units = (
            None if column is None else read_only(column) for column in batch
        )
        lookup = _lookup(layout.binning, layout.n_sweep_bins, self._precision, batch.values.dtype)
        for part in blocks(0, len(batch.values), 1):
            # Short sums are made apart, because equal terms added to a long one all round the same way.
            is_apart = tables["bins"].size <= 64 * (part.stop - part.start)
            bins = _aligned_zeros(tables["bins"].shape) if is_apart else tables["bins"]
            rows: Any = (a if a is None else a[part] for a in (values, outcomes, weights, groups, units))
            kernels.add_rows(*rows, *lookup, bins, tables["grid"], tables["units"])  # type: ignore[call-arg]
            if is_apart:
                tables["bins"] += bins
        losses: Any = correct, brier, nll, labels, weights, groups
        kernels.add_losses(*losses, tables["scores"], tables["classes"])  # type: ignore[call-arg]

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
        first_bins.append(start + np.searchsorted(own, kernels.EDGES[:-1]))
    return np.concatenate(thresholds), np.column_stack(first_bins).astype(np.uint16)
