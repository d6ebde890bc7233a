"""The report on an accumulator's totals."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals
from calibrant.bins.grid import Cuts, Grid
from calibrant.bins.numbering import numbered
from calibrant.bins.running import RunningTotals
from calibrant.inference.clusters import MOST_UNITS, ClusterSums
from calibrant.inference.noise import Seed
from calibrant.inference.sample import Sample, stacked_totals
from calibrant.measures import binned
from calibrant.predictions import Pairs
from calibrant.predictions.cached import cached_property
from calibrant.report import groups
from calibrant.report.accumulator.cluster_keys import sketched_count
from calibrant.report.accumulator.state import Context, State
from calibrant.report.accumulator.unbinned import unbinned_bounds, unbinned_from
from calibrant.report.binned import SWEEP, binned_fields, untested_estimates
from calibrant.report.findings import with_findings
from calibrant.report.group_names import arranged, check_order
from calibrant.report.losses import LossSums
from calibrant.report.report import Estimate, Report, Settings, SweepPoint

Bounds = dict[str, float | None]

_ON_THE_BINS = "ece", "rms_error", "mce", "overconfidence_error", "bins"
_CLUSTER_NOTE = "Running totals keep clusters only on fixed bins, so nothing else has an interval or a test."


def _loss_sums(running: RunningTotals, k: int, totals: BinTotals) -> LossSums:
    return LossSums(float(totals.total), float(totals.squared_error.sum()), *running.tables["scores"][k].tolist())


def point_values(state: State, binning: Binning) -> dict[str, float]:
    overall, totals = state.overall, state.overall.bin_totals()
    if binning.strategy == "quantile":
        totals = (grid := overall.grid()).merged(grid.equal_mass_cuts(binning))
    means = _loss_sums(overall, 0, totals).means()
    return {
        "ece": float(binned.ece(totals)),
        "mce": float(binned.mce(totals)),
        **{name: means[name] for name in ("brier", "nll", "accuracy")},
        "mean_confidence": float(totals.expected_hits.sum() / totals.total),
    }


@dataclasses.dataclass(frozen=True)
class Reporter:
    state: State
    binning: Binning
    confidence_level: float
    referral_thresholds: Sequence[float] | None

    def report(
        self, context: Context, group_order: Sequence[object] | None, seed: Seed, rng: np.random.Generator
    ) -> Report:
        rows, overall, level = self.state.row_type, self.state.overall, self.confidence_level
        check_order(group_order, rows.grouped)
        grid = overall.grid()
        cuts = grid.equal_mass_cuts(self.binning) if self.binning.strategy == "quantile" else None
        totals = overall.bin_totals() if cuts is None else grid.merged(cuts)
        sample, fields = self._part(overall, 0, grid, self.binning, totals, cuts)
        (on_bins,) = binned_fields([sample], stacked_totals([sample]), level, rng)
        sweep, sweep_bound = self._sweep(grid)
        if grid.is_mixed.any():
            fields["approximate"]["sweep.quantile"] = sweep_bound
        settings = Settings.of(rows.view, rows.kind, self.binning, level, rows.weighted, seed)
        report = Report(
            name=context.name,
            source=context.source,
            notes=context.notes + (_CLUSTER_NOTE,) * self._is_clustered,
            left_out=dict(context.left_out),
            n_classes=None if rows.view == "confidence" else rows.n_classes,
            positive_class=str((rows.classes or (0, 1))[1]) if rows.view == "positive-class" else None,
            **on_bins,
            **fields,
            sweep=sweep,
            settings=dataclasses.replace(settings, accumulated=True),
        )
        if self.state.by_group is not None:
            report = self._with_groups(report, self.state.by_group, group_order, rng)
        return with_findings(report)

    @cached_property
    def _is_clustered(self) -> bool:
        """Clusters of one row each are independent rows."""
        count, bounds = self._count_clusters(self.state.overall, 0)
        return count is not None and (bool(bounds) or count < int(self.state.overall.bin_totals().rows.sum()))

    def _count_clusters(self, running: RunningTotals, k: int) -> tuple[int | None, Bounds]:
        if self.state.row_type.clusters is None:
            return None, {}
        if self.state.row_type.clusters == "cases":
            return int(running.tables["cases"][k, 0]), {}
        filled = int(np.count_nonzero(running.tables["units"][k, :, -1]))
        if self.state.keys is not None:
            return filled, {}
        least = MOST_UNITS + 1 if running is self.state.overall else filled
        count = min(max(sketched_count(running.tables["sketch"][k]), least), int(running.bin_totals(k).rows.sum()))
        return count, dict.fromkeys(["n_clusters", "ece.low", "ece.high", "ece.noise_floor", "ece.p_value"])

    def sample(self, running: RunningTotals, k: int, binning: Binning, totals: BinTotals, bins: slice) -> Sample:
        """`bins` are the columns of the units' table that merge into those of `totals`."""
        no_rows = Pairs(np.empty(0), np.empty(0, np.uint8), np.empty(0) if self.state.row_type.weighted else None, 0)
        if not self._is_clustered:
            return Sample(no_rows, binning, totals)
        places = np.flatnonzero(running.tables["units"][k, :, -1])
        sums = running.tables["units"][k, places]
        residuals = sums[:, bins].reshape(len(sums), len(totals.weight), -1).sum(axis=-1)
        clusters = ClusterSums.of(totals, residuals, sums[:, -1] / sums[:, -1].sum())
        return Sample(no_rows, binning, totals, clusters, None, places, MOST_UNITS)

    def _part(
        self, running: RunningTotals, k: int, grid: Grid, binning: Binning, totals: BinTotals, cuts: Cuts | None
    ) -> tuple[Sample, dict[str, Any]]:
        """All the rows or one group: its sample, and the fields that need no bins."""
        is_counted = self._is_clustered or running is self.state.overall
        n_clusters, bounds = self._count_clusters(running, k) if is_counted else (None, {})
        sample, rows, unbinned = (
            self.sample(running, k, binning, totals, slice(binning.n_bins)),
            self.state.row_type,
            None,
        )
        if (running.layout.n_groups or 1) <= groups.MOST_WITH_UNBINNED:
            unbinned = unbinned_from(
                grid,
                rows,
                n_clusters if self._is_clustered else None,
                confidence_level=self.confidence_level,
                referral_thresholds=self.referral_thresholds,
            )
        fields = _loss_sums(running, k, totals).fields(
            grid.levels, grid.levels, running.tables["classes"][k], rows.view, unbinned
        )
        if rows.view == "positive-class" and rows.kind == "logits":
            # Large log-odds have an order that their probabilities do not keep.
            grid = dataclasses.replace(grid, is_mixed=grid.is_mixed | (np.abs(grid.levels.values - 0.5) > 0.5 - 1e-7))
        if grid.is_mixed.any():
            bounds |= unbinned_bounds(grid, unbinned) if unbinned else {}
            bounds |= {"auroc": grid.auroc_bound}
            bounds |= dict.fromkeys(["decomposition.mcb", "decomposition.dsc"], grid.isotonic_bound)
        if cuts is not None and cuts.is_inexact.any():
            bounds |= {"ece.value": grid.ece_bound(cuts), **dict.fromkeys(_ON_THE_BINS)}
        return sample, fields | {"n_clusters": n_clusters, "approximate": bounds}

    def _sweep(self, grid: Grid) -> tuple[tuple[SweepPoint, ...], float]:
        """And the largest error bound among its equal-mass points."""
        overall, level, points, bound = self.state.overall, self.confidence_level, [], 0.0
        for binning in SWEEP:
            if binning.strategy == "uniform":
                totals = overall.sweep_totals(binning.n_bins)
            else:
                cuts = grid.equal_mass_cuts(binning)
                totals, bound = grid.merged(cuts), max(bound, grid.ece_bound(cuts))
            if self._is_clustered and binning.strategy == "quantile":
                estimate = Estimate(float(binned.ece(totals)), None, None, None, None)
            else:
                fine_bins = slice(self.binning.n_bins, -1)
                (estimate,) = untested_estimates(self.sample(overall, 0, binning, totals, fine_bins), level)
            points.append(SweepPoint(binning.n_bins, binning.strategy, estimate))
        return tuple(points), bound

    def _with_groups(
        self, overall: Report, running: RunningTotals, order: Sequence[object] | None, rng: np.random.Generator
    ) -> Report:
        stored, scale = np.array(list(self.state.groups), object), self.state.positions
        has_scale = None not in scale
        rows = np.argsort(np.array(scale) if has_scale else numbered(stored, "by")[1], kind="stable")
        names, places, positions = arranged(list(stored[rows]), np.array(scale)[rows] if has_scale else None, order)
        binning, cuts, distinct = self.binning, None, None
        if binning.strategy == "quantile":  # As for rows in memory, groups share the distinct edges inside (0, 1).
            cuts = Grid.of(running.tables["grid"].sum(axis=0)).equal_mass_cuts(binning)
            cuts = cuts.take(cuts.is_inexact | ((cuts.edges > 0) & (cuts.edges < 1)))
            distinct = cuts.take((np.diff(cuts.edges, prepend=0) > 0) & (cuts.edges < 1))
            binning = Binning(edges=(0, *distinct.edges, 1), closed=binning.closed)
            if cuts.is_inexact.any():
                overall = dataclasses.replace(overall, approximate=overall.approximate | {"group_summary": None})
        samples, fields = [], {}
        for name, k in zip(names, rows[np.argsort(places)].tolist(), strict=True):
            grid = running.grid(k)
            totals = running.bin_totals(k) if distinct is None else grid.merged(distinct)
            sample, fields[name] = self._part(running, k, grid, binning, totals, cuts)
            samples.append(sample)
        return groups.with_members(overall, fields, samples, stacked_totals(samples), positions, rng)
