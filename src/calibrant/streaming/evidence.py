"""Running totals as the evidence for a report, with a bound on whatever the fine grid approximates."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant.data.arrays import numbered
from calibrant.data.rows import Pairs
from calibrant.data.scores import FLOAT32, rounded
from calibrant.evaluation.builder import Context, Request, Strata, Stratum, Subject, isotonic_of
from calibrant.evaluation.groups import arranged
from calibrant.evaluation.parts import MOST_WITH_UNBINNED, SWEEP, Classwise, Estimate, class_errors, untested_estimates
from calibrant.evaluation.scales import FineTotals
from calibrant.evaluation.unbinned import Unbinned, unbinned_part
from calibrant.stats import ranked
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import MOST_UNITS, ClusterSums
from calibrant.stats.residual_tests import DECILES, PooledRows
from calibrant.stats.sample import Sample, stacked_totals
from calibrant.stats.scoring import LossSums
from calibrant.stats.totals import BinTotals
from calibrant.stats.verdict import Cells, simes
from calibrant.streaming.state import RowType, State, sketched_count
from calibrant.streaming.totals import SWEEP_BINS, Cuts, Grid, RunningTotals

Bounds = dict[str, float | None]

_VERDICT = "p_value", "p_values"
_ON_THE_BINS = *_VERDICT, "ece", "rms_error", "mce", "overconfidence_error", "bins"
_CLUSTER_NOTE = "Running totals keep clusters only on fixed bins, so nothing else has an interval or a test."


def _loss_sums(running: RunningTotals, k: int, totals: BinTotals) -> LossSums:
    return LossSums(float(totals.total), float(totals.squared_error.sum()), *running.tables["scores"][k].tolist())


def point_values(state: State, binning: Binning) -> dict[str, float]:
    overall, totals = state.overall, state.overall.bin_totals()
    if binning.strategy == "quantile":
        totals = (grid := overall.grid()).merged(grid.equal_mass_cuts(binning))
    means = _loss_sums(overall, 0, totals).means()
    return {
        "ece": float(totals.ece()),
        "mce": float(totals.mce()),
        **{name: means[name] for name in ("brier", "nll", "accuracy")},
        "mean_confidence": float(totals.expected_hits.sum() / totals.total),
    }


class TotalsEvidence:
    """`Evidence` from an accumulator's totals."""

    def __init__(self, state: State, context: Context, request: Request) -> None:
        self._state, self.request, rows = state, request, state.row_type
        self.subject = Subject(rows.view, rows.kind, rows.n_classes, str((rows.classes or (0, 1))[1]), True)
        self._grid = state.overall.grid()
        count, bounds = self._count_clusters(state.overall, 0)
        # Clusters of one row each are independent rows.
        self._is_clustered = count is not None and (bool(bounds) or count < state.overall.bin_totals().rows.sum())
        self.context = replace(context, notes=(*context.notes, _CLUSTER_NOTE)) if self._is_clustered else context

    def overall(self) -> Stratum:
        running, binning = self._state.overall, self.request.binning
        cuts = self._grid.equal_mass_cuts(binning) if binning.strategy == "quantile" else None
        totals = running.bin_totals() if cuts is None else self._grid.merged(cuts)
        return self._stratum(running, 0, self._grid, binning, totals, cuts)

    def strata(self) -> Strata | None:
        if (running := self._state.by_group) is None:
            return None
        stored, scale = np.array(list(self._state.groups), object), self._state.positions
        has_scale = None not in scale
        rows = np.argsort(np.array(scale) if has_scale else numbered(stored, "by")[1], kind="stable")
        names, places, positions = arranged(
            list(stored[rows]), np.array(scale)[rows] if has_scale else None, self.request.group_order
        )
        binning, cuts, distinct = self.request.binning, None, None
        if binning.strategy == "quantile":  # As for rows in memory, groups share the distinct edges inside (0, 1).
            cuts = Grid.of(running.tables["grid"].sum(axis=0)).equal_mass_cuts(binning)
            cuts = cuts.take(cuts.is_inexact | ((cuts.edges > 0) & (cuts.edges < 1)))
            distinct = cuts.take((np.diff(cuts.edges, prepend=0) > 0) & (cuts.edges < 1))
            binning = Binning(edges=(0, *distinct.edges, 1), closed=binning.closed)
        groups = {}
        for name, k in zip(names, rows[np.argsort(places)].tolist(), strict=True):
            grid = running.grid(k)
            totals = running.bin_totals(k) if distinct is None else grid.merged(distinct)
            groups[name] = self._stratum(running, k, grid, binning, totals, cuts)
        stacked = stacked_totals([group.sample for group in groups.values()])
        return Strata(groups, stacked, positions, is_exact=cuts is None or not cuts.is_inexact.any())

    def sweep(self) -> tuple[list[Estimate], float | None]:
        overall, grid, estimates, bound = self._state.overall, self._grid, [], 0.0
        for binning in SWEEP:
            if binning.strategy == "uniform":
                totals = overall.sweep_totals(binning.n_bins)
            else:
                cuts = grid.equal_mass_cuts(binning)
                totals, bound = grid.merged(cuts), max(bound, grid.ece_bound(cuts))
            if self._is_clustered and binning.strategy == "quantile":
                estimates.append(Estimate.bare(float(totals.ece())))
            else:
                sample = self._sample(overall, 0, binning, totals, slice(self.request.binning.n_bins, -1))
                estimates += untested_estimates(sample, self.request.confidence_level)
        return estimates, bound if grid.is_mixed.any() else None

    def class_shares(self) -> Array | None:
        totals = self._state.class_totals()
        return None if totals is None else totals.expected_hits.sum(axis=-1) / totals.total

    def top_label_ece(self) -> None:
        """Running totals keep one view."""

    def classwise(self, rng: np.random.Generator) -> Classwise | None:
        """There are no rows to draw labels for, so each class has its own test, and Simes's rule joins them."""
        totals, binning = self._state.class_totals(), self._state.overall.layout.class_binning
        if totals is None or binning is None:
            return None
        each_class, level = Sample(binning, totals), self.request.confidence_level
        names = [str(name) for name in self._state.row_type.classes or range(self.subject.n_classes)]
        classes, null = class_errors(names, each_class, level), each_class.if_calibrated()
        ece = Estimate.bare(float(totals.ece().mean()))
        if self._is_clustered:
            classes = tuple(replace(own, ece=Estimate.bare(own.ece.value)) for own in classes)
        elif np.all(each_class.has_interval):
            p_values = null.band_and_test(level)[2].tolist()
            ece = replace(ece, noise_floor=float(null.noise_floor().mean()), p_value=simes(p_values))
        return Classwise(ece, None, None, binning, classes, null)

    def whole_vector(self, rng: np.random.Generator) -> None:
        """It needs pairs of rows."""

    def _count_clusters(self, running: RunningTotals, k: int) -> tuple[int | None, Bounds]:
        if self._state.row_type.clusters is None:
            return None, {}
        if self._state.row_type.clusters == "cases":
            return int(running.tables["cases"][k, 0]), {}
        filled = int(np.count_nonzero(running.tables["units"][k, :, -1]))
        if self._state.keys is not None:
            return filled, {}
        least = MOST_UNITS + 1 if running is self._state.overall else filled
        count = min(max(sketched_count(running.tables["sketch"][k]), least), int(running.bin_totals(k).rows.sum()))
        return count, dict.fromkeys(["n_clusters", "ece.low", "ece.high", "ece.noise_floor", "ece.p_value"])

    def _sample(self, running: RunningTotals, k: int, binning: Binning, totals: BinTotals, bins: slice) -> Sample:
        """One group's sample. `bins` are the columns of the units' table that merge into those of `totals`."""
        if not self._is_clustered:
            return Sample(binning, totals)
        places = np.flatnonzero(running.tables["units"][k, :, -1])
        sums = running.tables["units"][k, places]
        residuals = sums[:, bins].reshape(len(sums), len(totals.weight), -1).sum(axis=-1)
        clusters = ClusterSums.of(totals, residuals, sums[:, -1] / sums[:, -1].sum())
        return Sample(binning, totals, clusters, places, MOST_UNITS)

    def _cells(self, running: RunningTotals, k: int, grid: Grid) -> Cells:
        if not self._is_clustered:
            return Cells.merging(grid.totals, (grid.low + grid.high) / 2)
        # The grid does not keep clusters, so the finest bins that do stand in for its cells.
        is_overall, n_bins = running is self._state.overall, self.request.binning.n_bins
        totals = running.sweep_totals(SWEEP_BINS) if is_overall else running.bin_totals(k)
        by_unit = running.tables["units"][k, :, slice(n_bins, -1) if is_overall else slice(n_bins)]
        return Cells(BinTotals(totals.edges, totals.sums[totals.rows > 0]), by_unit[:, totals.rows > 0])

    def _stratum(
        self, running: RunningTotals, k: int, grid: Grid, binning: Binning, totals: BinTotals, cuts: Cuts | None
    ) -> Stratum:
        is_counted = self._is_clustered or running is self._state.overall
        n_clusters, bounds = self._count_clusters(running, k) if is_counted else (None, {})
        rows, unbinned = self._state.row_type, None
        is_one_of_few = (running.layout.n_groups or 1) <= MOST_WITH_UNBINNED
        cells = self._cells(running, k, grid) if is_one_of_few else None
        if self.request.has_unbinned and is_one_of_few:
            unbinned = unbinned_from(
                grid,
                rows,
                n_clusters if self._is_clustered else None,
                confidence_level=self.request.confidence_level,
                referral_thresholds=self.request.referral_thresholds,
            )
        ranking = ranked.auroc(grid.levels), isotonic_of(grid.levels, unbinned)
        if rows.view == "positive-class" and rows.kind == "logits":
            # Large log-odds have an order that their probabilities do not keep.
            grid = replace(grid, is_mixed=grid.is_mixed | (np.abs(grid.levels.values - 0.5) > 0.5 - 1e-7))
        if grid.is_mixed.any():
            bounds |= unbinned_bounds(grid, unbinned) if unbinned else {}
            bounds |= {"auroc": grid.auroc_bound}
            bounds |= dict.fromkeys(["decomposition.mcb", "decomposition.dsc"], grid.isotonic_bound)
        if self._is_clustered:
            bounds |= dict.fromkeys(_VERDICT)
        if unbinned and (self._is_clustered or grid.is_mixed.any()):
            bounds["intervals"] = None
        elif unbinned and rows.view == "top-label":  # The squares of the rows' losses are not kept.
            bounds |= dict.fromkeys(["intervals.brier", "intervals.nll"])
        if cuts is not None and cuts.is_inexact.any():
            bounds |= {"ece.value": grid.ece_bound(cuts), **dict.fromkeys(_ON_THE_BINS)}
        sample, losses = (
            self._sample(running, k, binning, totals, slice(binning.n_bins)),
            _loss_sums(running, k, totals),
        )
        fine = None if unbinned is None else FineTotals.of_grid(grid.totals, rows.precision, sample)
        return Stratum(
            sample, losses, running.tables["classes"][k], *ranking, unbinned, n_clusters, cells, bounds, fine
        )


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
    deciles = grid.merged(grid.equal_mass_cuts(DECILES))
    pooled = _PooledCells(
        grid.points(), grid.points(of_squared_weights=True), deciles, None, row_type.weighted, n_clusters
    )
    part = unbinned_part(rows, is_risk_model=row_type.view == "positive-class", clusters=None, pooled=pooled, **options)
    risk = part.risk and replace(part.risk, certain_rows=grid.certain_rows)
    return replace(part, risk=risk)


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
