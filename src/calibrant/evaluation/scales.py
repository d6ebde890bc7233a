"""Bins on a log or logit scale, for rows that crowd near 0 or 1. They are for reading: no measure depends on them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from calibrant._base.types import Array
from calibrant.data.rows import Pairs
from calibrant.evaluation.parts import Bin, reliability_tables
from calibrant.output.document import Scale, Zoom
from calibrant.stats.binning import Binning
from calibrant.stats.null import CalibratedBins
from calibrant.stats.sample import Sample
from calibrant.stats.totals import BinTotals, count_binnings

if TYPE_CHECKING:
    from calibrant.evaluation.report import Report

_DECADES = 12
# Leading digits of the edges in each power of ten, from the finest choice to the coarsest.
_DIGITS = np.arange(2, 20) / 2, (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)
_NEAR, _FEW = 0.07, 0.01  # The first edge past an end bin of 15, and a share of rows that may be passed over.
_FEWEST_EVENTS, _FEWEST_BINS, _MOST_POOLED = 3, 8, 0.2


def _edges(scale: Scale, digits: Array | tuple[float, ...]) -> Array:
    """The inner edges. Rounding makes each the very number that its decimals spell."""
    rising = np.outer(10.0 ** np.arange(-_DECADES, 0), digits).ravel()
    if scale != "log":
        rising = np.r_[rising[rising < 0.5], 0.5, 1 - rising[rising < 0.5][::-1]]
    return rising.round(_DECADES + 1)


_FINE = Binning(edges=(0, *_edges("logit", _DIGITS[0]), 1))
_FINE_EDGES = _FINE.fixed_edges


@dataclass(frozen=True, eq=False)
class FineTotals:
    """Totals on narrow cells at round numbers, which merge into the bins of any scale.

    Attributes:
        tops: The upper edge of each cell that holds rows.
        effects: Each cell's design effect, which is that of the report's bin around it.
    """

    tops: Array
    totals: BinTotals
    effects: Array

    @classmethod
    def of_rows(cls, pairs: Pairs, sample: Sample) -> Self:
        return cls._of(count_binnings(pairs, [_FINE]).sums[0], sample)

    @classmethod
    def of_grid(cls, grid: BinTotals, precision: int, sample: Sample) -> Self:
        """From running totals. A cell of their grid that straddles an edge goes where its mean is."""
        thresholds = _FINE.thresholds(_FINE_EDGES, precision, np.float64)
        slack = 1e-9 * np.minimum(thresholds, 1 - thresholds)  # The mean of tied values carries rounding.
        sums = np.zeros((_FINE.n_bins, *grid.sums.shape[1:]))
        np.add.at(sums, np.searchsorted(thresholds + slack, grid.confidence), grid.sums)
        return cls._of(sums, sample)

    @classmethod
    def _of(cls, sums: Array, sample: Sample) -> Self:
        filled = np.flatnonzero(BinTotals(_FINE_EDGES, sums).rows)
        totals, effects = BinTotals(_FINE_EDGES, sums[filled]), np.ones(len(filled))
        if sample.clusters is not None:
            effects = sample.clusters.design_effect[np.searchsorted(sample.totals.edges[1:-1], totals.confidence)]
        return cls(_FINE_EDGES[filled + 1], totals, effects)

    def suited_scale(self) -> Scale:
        """Linear, unless most rows are near an end. Rows at exactly 0 or 1 are no further apart on any scale."""
        shares = self.totals.rows / self.totals.rows.sum()
        low, high = self.tops <= _NEAR, self.tops > 1 - _NEAR + 1e-9
        is_certain = (self.tops == _FINE_EDGES[1]) | (self.tops == 1)
        if shares[low | high].sum() <= 0.5 or shares[(low | high) & ~is_certain].sum() < _FEW:
            return "linear"
        return "log" if shares[high].sum() < _FEW else "logit"

    def table(
        self, scale: Scale, limits: tuple[float, float] | None, most: int, confidence_level: float | None
    ) -> tuple[Bin, ...]:
        """About `most` bins within the limits, which look equally wide on that scale. With no level, no band."""
        edges = np.r_[0, self._inner_edges(scale, limits, most), 1]
        places = np.searchsorted(edges[1:-1], self.tops)
        sums = np.zeros((1, len(edges) - 1, *self.totals.sums.shape[1:]))
        np.add.at(sums[0], places, self.totals.sums)
        totals, effects = BinTotals(edges, sums), np.ones(sums.shape[:2])
        np.maximum.at(effects[0], places, self.effects)
        band = np.full((2, *effects.shape), np.nan)
        if confidence_level is not None:
            band = np.array(CalibratedBins.matching(totals, effects).band_and_test(confidence_level)[:2])
        first, *others = next(reliability_tables(totals, *band))
        # An end bin starts where its rows do.
        bins = [replace(first, low=float(_FINE_EDGES[np.searchsorted(_FINE_EDGES, self.tops[0]) - 1])), *others]
        return (*bins[:-1], replace(bins[-1], high=float(self.tops[-1])))

    def _inner_edges(self, scale: Scale, limits: tuple[float, float] | None, most: int) -> Array:
        low, high = limits or (0.0, 1.0)
        if scale == "linear":
            wanted = np.linspace(low, high, min(most, 10) + 1)
            return np.setdiff1d(_FINE_EDGES[np.abs(_FINE_EDGES[:, None] - wanted).argmin(axis=0)], [0, 1])
        rows, says = self.totals.rows, self.totals.confidence
        events = rows * np.minimum(says, 1 - says)  # Of the less likely outcome. Few cannot fill many bins.
        start, stop = self.tops[_pooled(rows, events)], self.tops[-1 - _pooled(rows[::-1], events[::-1])]
        most = min(most, max(int(events.sum() / _FEWEST_EVENTS), _FEWEST_BINS))
        for digits in _DIGITS:
            edges = np.intersect1d(_edges(scale, digits), _FINE_EDGES)
            edges = edges[(edges >= start) & (edges < stop)]
            if np.count_nonzero((edges > low) & (edges < high)) < most:
                break
        return edges


def _pooled(rows: Array, events: Array) -> int:
    """How many cells past the outermost join it, since alone they expect too few events to show anything."""
    is_scarce = np.cumsum(events) < _FEWEST_EVENTS
    return int(np.count_nonzero(is_scarce & (np.cumsum(rows) < _MOST_POOLED * rows.sum())))


class Reliability(NamedTuple):
    """What a diagram and the reliability table show. `is_rebinned` says that the bins are not the ECE's."""

    scale: Scale
    bins: tuple[Bin, ...]
    is_rebinned: bool


def scale_of(report: "Report", zoom: Zoom) -> Scale:
    """Limits that start at 0 ask for a linear axis, since no other has a 0."""
    if zoom.scale != "auto":
        return zoom.scale
    if report._fine is None or (zoom.limits is not None and zoom.limits[0] == 0):
        return "linear"
    return report._fine.suited_scale()


def reliability_of(report: "Report", zoom: Zoom, most: int | None = None) -> Reliability:
    """Equal-mass bins and given edges stay as they were asked for."""
    scale, binning = scale_of(report, zoom), report.settings.binning
    is_whole = scale == "linear" and zoom.limits in (None, (0, 1))
    if report._fine is None or is_whole or not binning.is_equal_width:
        return Reliability(scale, report.bins, is_rebinned=False)
    confidence_level = None if report.ece.high is None else report.settings.confidence_level
    return Reliability(scale, report._fine.table(scale, zoom.limits, most or binning.n_bins, confidence_level), True)
