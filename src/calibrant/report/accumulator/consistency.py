"""Whether totals that come from outside, in a file or an array, could have come from rows."""

from itertools import pairwise

import numpy as np

from calibrant.bins.running import RunningTotals
from calibrant.inference.clusters import MOST_UNITS
from calibrant.kernels import grid as columns
from calibrant.kernels.jit import Array
from calibrant.predictions.scores import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from calibrant.report.accumulator.state import Context, RowType, State

_MOST_ROWS = 1e13
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-70, 1e70
_SLACK = 1e-4  # Far more than sums in different orders can differ by.


def require(holds: object, what: str) -> None:
    if not np.all(holds):  # type: ignore[call-overload]
        raise ValueError(f"its {what} do not fit the rest")


def check_description(rows: RowType | None, context: Context, strategy: str) -> None:
    require([0 <= count <= _MOST_ROWS for count in context.left_out.values()], "rows left out")
    if rows is not None:
        require(rows.n_classes == 2 or (rows.n_classes > 2 and rows.view == "top-label"), "classes")
        require(rows.classes is None or len(rows.classes) == rows.n_classes, "classes")
        require((rows.view == "confidence") == (rows.kind == "confidence"), "scores")
        require(rows.precision in (BFLOAT16, FLOAT16, FLOAT32, FLOAT64), "scores")
        require(rows.clusters is None or strategy == "uniform", "clusters")


def check_totals(state: State) -> None:
    """Raises ValueError."""
    with np.errstate(all="ignore"):  # What overflows fails a comparison.
        overall, *of_groups = (_checked_sums(part) for part in state.parts())
        for own in of_groups:
            require(_agree(own.sum(axis=0), overall[0]), "groups")
    positions = [abs(position) for position in state.positions if position is not None]
    require(state.row_type.grouped == bool(state.groups) and np.isfinite(positions).all(), "groups")
    if state.row_type.clusters == "cases":
        require([part.tables["cases"][: part.layout.n_groups].min() >= 1 for part in state.parts()], "clusters")
    if (keys := state.keys) is not None:
        require(state.row_type.clusters == "named" and (keys[1:] > keys[:-1]).all(), "clusters")
        require(np.array_equal(np.flatnonzero(state.overall.tables["units"][0, :, -1]), range(len(keys))), "clusters")
        require([not part.tables["units"][:, len(keys) :].any() for part in state.parts()], "clusters")


def _checked_sums(part: RunningTotals) -> Array:
    """Each group's `[outcome, sum]`."""
    count, n_bins = part.layout.n_groups or 1, part.layout.binning.n_bins
    require([np.isfinite(table).all() and not table[count:].any() for table in part.tables.values()], "tables")
    tables = {name: table[:count] for name, table in part.tables.items()}
    bins, grid, scores, units = (tables[name] for name in ("bins", "grid", "scores", "units"))
    cells, marks = grid[..., : -columns.MARK_SUMS].reshape(count, -1, *bins.shape[2:]), grid[..., -columns.MARK_SUMS :]
    require(_are_of_rows(bins) and _are_of_rows(cells), "sums")
    sums = bins[:, :n_bins].sum(axis=1)
    weight, rows = sums[..., 0].sum(axis=1), sums[..., 3].sum(axis=1)
    require((rows >= 1) & (rows <= _MOST_ROWS), "groups")
    require(_agree(bins[:, n_bins:].sum(axis=1), sums) and _agree(cells.sum(axis=1), sums), "bins")
    require(marks[..., [0, -1]] == cells[..., 3].sum(axis=-1, keepdims=True), "cells")
    require((marks >= 0) & (marks <= marks[..., :1] * 2**22), "cells")
    most = np.column_stack([weight, 2.1 * weight, np.full(count, np.inf), weight, rows])
    require((scores >= -0.1 * weight[:, None]) & (scores <= most * (1 + _SLACK)), "losses")
    require(tables["classes"].min() >= 0 and _agree(tables["classes"].sum(axis=1), weight), "classes")
    require((tables["cases"] >= 0) & (tables["cases"] <= rows[:, None]), "clusters")
    if units.shape[1] == MOST_UNITS:
        require(_agree(units[..., -1].sum(axis=1), weight), "clusters")
        require(np.abs(units[..., :-1]).max(axis=-1) <= units[..., -1] * (1 + _SLACK), "clusters")
        gaps = units[..., :-1].sum(axis=1) - (bins[..., 1, 1] - bins[..., 0, 1])
        require(np.abs(gaps) <= _SLACK * bins[..., 0].sum(axis=-1), "clusters")
        require((tables["sketch"] >= 0) & (tables["sketch"] <= 1), "clusters")
    return np.asarray(sums)


def _agree(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, _SLACK, 1e-300))


def _are_of_rows(sums: Array) -> bool:
    """Whether each set of sums is that of a whole number of rows with allowed weights, and misses from 0 to 1."""
    is_filled = sums[..., 3] > 0
    filled = sums[is_filled]
    weight, miss, square, rows = filled[:, :4].T
    chains = [(0, square, miss, weight), (miss * (miss / weight), square + 1e-200)]
    if sums.shape[-1] == 4:
        chains.append((rows, weight, rows))
    else:
        chains += [(0, *filled[:, 6:3:-1].T, weight**2), (weight**2 / rows, filled[:, 4])]
        chains.append((_LEAST_WEIGHT, weight / rows, _MOST_WEIGHT))
    is_rising = all(np.all(low <= high * (1 + _SLACK)) for chain in chains for low, high in pairwise(chain))
    return bool(is_rising and (rows == rows.round()).all() and np.count_nonzero(sums) == np.count_nonzero(filled))
