"""The unbinned part of a report from the fine grid, and the bounds on its errors."""

import dataclasses
import math
from typing import Any

import numpy as np

from calibrant.bins.grid import Grid
from calibrant.inference.pooled import DECILES, Clusters, PooledRows
from calibrant.predictions import Pairs
from calibrant.predictions.scores import FLOAT32, rounded
from calibrant.report.accumulator.state import RowType
from calibrant.report.unbinned import Unbinned, unbinned_part


class _PooledCells(PooledRows):
    def in_full(self, pairs: Pairs) -> PooledRows:
        return self


def _cells_as_rows(grid: Grid, precision: int) -> Pairs:
    """One weighted row for each outcome in each cell. A tied value sheds its sum's rounding, to reach a threshold."""
    values, *by_outcome = grid.levels
    plain = rounded(values, FLOAT32) if precision <= FLOAT32 else values.round(6)
    values = np.where(~grid.is_mixed & np.isclose(plain, values, rtol=1e-9, atol=0), plain, values)
    weights = np.column_stack(by_outcome)
    cell, outcome = np.nonzero(weights)
    return Pairs(values[cell], outcome.astype(np.uint8), weights[cell, outcome], precision)


def unbinned_from(grid: Grid, row_type: RowType, n_clusters: int | None, **options: Any) -> Unbinned:
    """`n_clusters` is None for independent rows. The grid does not keep clusters, so they get no test or interval."""
    rows = _cells_as_rows(grid, row_type.precision)
    none = np.empty(0)
    clusters = None if n_clusters is None else Clusters(none, none, None, none, n_clusters, is_enough=False)
    deciles = grid.merged(grid.equal_mass_cuts(DECILES))
    pooled = _PooledCells(grid.points(), grid.points(of_squared_weights=True), deciles, clusters, row_type.weighted)
    part = unbinned_part(rows, is_risk_model=row_type.view == "positive-class", clusters=None, pooled=pooled, **options)
    risk = part.risk and dataclasses.replace(part.risk, certain_rows=grid.certain_rows)
    return dataclasses.replace(part, risk=risk)


def unbinned_bounds(grid: Grid, part: Unbinned) -> dict[str, float | None]:
    """Each row's residual is kept, and moved by at most its cell's width."""
    n, misses = float(grid.totals.total), grid.totals.sums[..., 1].sum(axis=-1)
    moved = float(misses @ ((grid.high - grid.low) * grid.is_mixed)) / n
    squared = 2 * moved * float(misses.sum()) / n / part.kernel_bandwidth
    overshoot = float((grid.movable_residual * grid.is_mixed).max()) / n
    bounds = {
        "unbinned": None,
        "unbinned.smooth_ece": min(0.8 * moved / part.smooth_ece, 1.0) if part.smooth_ece else math.sqrt(moved),
        "unbinned.kernel_error": squared / max(part.kernel_error, math.sqrt(squared), 1e-300),
        "unbinned.tests.ks.statistic": overshoot,
        "unbinned.tests.kuiper.statistic": 2 * overshoot,
    }
    return bounds | ({"unbinned.risk.average_precision": grid.average_precision_bound} if part.risk else {})
