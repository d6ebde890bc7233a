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
from calibrant.predictions import InputError, Pairs

SWEEP_BINS = 300  # Every equal-width bin of the sweep is a whole number of these.
_MOST_GROUP_CELLS = 2048
_CELLS_IN_ALL_GROUPS = 1 << 19
_MOST_BYTES = 256 << 20


class Batch(NamedTuple):
    """Checked rows, and their losses."""

    pairs: Pairs
    labels: Array
    correct: Array
    brier: Array
    nll: Array

    @classmethod
    def of_vector(cls, pairs: Pairs, is_confidence: bool) -> "Batch":
        """Where what is binned is all that was given, and the losses follow from it."""
        correct, losses = np.empty(len(pairs), np.uint8), np.empty((2, len(pairs)))
        kernels.vector_losses(read_only(pairs.values), read_only(pairs.outcomes), correct, *losses)
        return cls(pairs, pairs.outcomes, pairs.outcomes if is_confidence else correct, *losses)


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
            problem = f"the totals of {self.n_groups or 1:,} groups would take over {_MOST_BYTES >> 20} MB"
            raise InputError(problem, "Use fewer groups or bins.")
        return shapes


class RunningTotals:
    """Tables whose first axis is the group. All add, except `sketch`, which keeps maxima."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.tables = {name: _aligned_zeros(shape) for name, shape in layout.shapes().items()}

    def add_batch(self, batch: Batch, groups: Array | None, units: Array | None) -> None:
        pairs, tables, layout = batch.pairs, self.tables, self.layout
        lookup = _lookup(layout.binning, layout.n_sweep_bins, pairs.precision, pairs.values.dtype)
        rows = [
            None if a is None else read_only(a) for a in (pairs.values, pairs.outcomes, pairs.weights, groups, units)
        ]
        for part in blocks(0, len(pairs), 1):
            # Short sums are made apart, because equal terms added to a long one all round the same way.
            is_apart = tables["bins"].size <= 64 * (part.stop - part.start)
            bins = _aligned_zeros(tables["bins"].shape) if is_apart else tables["bins"]
            columns: Any = rows if len(pairs) == part.stop - part.start else [a if a is None else a[part] for a in rows]
            kernels.add_rows(*columns, *lookup, bins, tables["grid"], tables["units"])  # type: ignore[call-arg]
            if is_apart:
                tables["bins"] += bins
        losses = map(read_only, (batch.correct.view(np.uint8), batch.brier, batch.nll, batch.labels))
        kernels.add_losses(*losses, *rows[2:4], tables["scores"], tables["classes"])  # type: ignore[call-arg]

    def add(self, other: "RunningTotals", groups: Array | slice = slice(1), units: Array | None = None) -> None:
        """Add other totals, whose groups and units take these places here."""
        for name, table in self.tables.items():
            part = other.tables[name][: other.layout.n_groups]
            if name == "grid" and part.shape[1] > table.shape[1]:
                part = part.reshape(len(part), table.shape[1], -1, table.shape[2]).sum(axis=2)
            elif name == "units" and units is not None:
                part = _dealt(part, units)
            if name == "sketch":
                table[groups] = np.maximum(table[groups], part)
            else:
                table[groups] += part

    def move_units(self, units: Array) -> None:
        self.tables["units"] = _dealt(self.tables["units"], units)

    def bin_totals(self, groups: int | slice = 0) -> BinTotals:
        binning = self.layout.binning
        edges = equal_width_edges(binning.n_bins) if binning.edges is None else np.array(binning.edges)
        return BinTotals(edges, self.tables["bins"][groups, : binning.n_bins].copy())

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


def _dealt(table: Array, units: Array) -> Array:
    dealt = np.zeros(table.shape)
    np.add.at(dealt.swapaxes(0, 1), units, table.swapaxes(0, 1)[: len(units)])
    return dealt


@lru_cache(maxsize=16)
def _lookup(binning: Binning, n_sweep_bins: int, precision: int, dtype: Any) -> tuple[Array, Array]:
    """Both binnings' thresholds, and for each cell the first bin of each that its values can be in."""
    thresholds, first_bins = [], []
    for start, each in ((0, binning), (binning.n_bins, Binning(n_sweep_bins))):
        own = each.thresholds(np.array(each.edges or ()), precision, dtype).astype(np.float64)
        thresholds.append(np.append(own, np.inf))
        first_bins.append(start + np.searchsorted(own, kernels.EDGES[:-1]))
    return np.concatenate(thresholds), np.column_stack(first_bins).astype(np.uint16)
