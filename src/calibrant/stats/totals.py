"""Sums per bin, from which every binned measure, interval and noise floor follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, cached_property, read_only
from calibrant._kernels.bins import COPIES, find_bins, tally
from calibrant._kernels.jit import MOST_SPANS, blocks, map_spans
from calibrant.data.predictions import Predictions
from calibrant.data.rows import DoubtError, Pairs, Rows, precision_of
from calibrant.data.scores import FLOAT32, dtype_of
from calibrant.stats.binning import MASS_SLACK, Binning

# The sums, over rows of weight w that miss their outcome by a = |outcome - value|. Summing the miss
# rather than the value keeps full precision where confidences are close to 0 or 1.
_W, _WA, _WAA, _ROWS, _WW, _WWA, _WWAA = range(7)

_MOST_TABLE_CELLS = 1 << 22  # Classes or groups times bins: 256 MB, or twice that with weights.
_CELLS_IN_ALL_SPANS = 1 << 16  # Each span fills its own table, so large tables get few spans.
_TINY = np.finfo(np.float64).tiny
_NO_GROUPS = read_only(np.empty(0, np.int32))  # Not None, so that the kernel is compiled once for both.


def ratio(numerator: Array, denominator: Array) -> Array:
    """A quotient that is 0 where the denominator is not positive, as for an empty bin."""
    is_defined = denominator > 0
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), 0.0)


@dataclass(frozen=True, eq=False)
class BinTotals:
    """`sums[..., bin, outcome, sum]`. Leading axes, such as classes or groups, carry through every measure.

    A cell holds the tally kernel's sums: eight with weights, or else four, since w^2 is then w.
    """

    edges: Array
    sums: Array

    def __add__(self, other: "BinTotals") -> "BinTotals":
        if self.sums.shape != other.sums.shape or not np.array_equal(self.edges, other.edges):
            raise InputError("totals on different bins cannot be added", "Use the same bins for every part.")
        return BinTotals(self.edges, self.sums + other.sums)

    def __getitem__(self, index: int) -> "BinTotals":
        """One class or group."""
        return BinTotals(self.edges if self.edges.ndim == 1 else self.edges[index], self.sums[index])

    def _each(self, which: int) -> Array:
        """`[..., bin, outcome]`."""
        return self.sums[..., which % self.sums.shape[-1]]

    def _both(self, which: int) -> Array:
        sums = self._each(which)
        return np.asarray(sums[..., 0] + sums[..., 1])

    @property
    def rows(self) -> Array:
        return self._both(_ROWS)

    @property
    def is_weighted(self) -> bool:
        return bool(self.sums.shape[-1] > _WW)

    @cached_property
    def weight(self) -> Array:
        """N: the rows in each bin, or their weight."""
        return self._both(_W)

    @cached_property
    def total(self) -> Array:
        """n: the weight of all bins."""
        return np.asarray(self.sums[..., _W].sum(axis=(-2, -1)))

    @property
    def hits(self) -> Array:
        """The weight of the rows whose outcome is 1."""
        return self.sums[..., 1, _W]

    @cached_property
    def residual(self) -> Array:
        """D: the sum of outcome minus value. It is negative where the model says too much."""
        return np.asarray(self.sums[..., 1, _WA] - self.sums[..., 0, _WA])

    @cached_property
    def expected_hits(self) -> Array:
        """S: the sum of the values."""
        return np.asarray((self.hits - self.sums[..., 1, _WA]) + self.sums[..., 0, _WA])

    @cached_property
    def expected_misses(self) -> Array:
        """N - S, without the cancellation."""
        return np.asarray((self.sums[..., 0, _W] - self.sums[..., 0, _WA]) + self.sums[..., 1, _WA])

    @property
    def confidence(self) -> Array:
        return ratio(self.expected_hits, self.weight)

    @property
    def frequency(self) -> Array:
        return ratio(self.hits, self.weight)

    @property
    def squared_error(self) -> Array:
        """The weighted sum of (outcome - value)^2."""
        return self._both(_WAA)

    @cached_property
    def squared_weight(self) -> Array:
        return self._both(_WW)

    @property
    def effective_rows(self) -> Array:
        """Kish's effective sample size: the number of rows, when weights are equal."""
        return ratio(self.total**2, self.squared_weight.sum(axis=-1))

    @cached_property
    def squared_residual(self) -> Array:
        """Q: the sum of squared weighted residuals, which estimates the variance of D."""
        return self._both(_WWAA)

    @property
    def twice_weighted_residual(self) -> Array:
        return np.asarray(self._each(_WWA)[..., 1] - self._each(_WWA)[..., 0])

    @property
    def centred_squared_residual(self) -> Array:
        """Q about the bin's own mean residual."""
        gap = ratio(self.residual, self.weight)
        return np.asarray(self.squared_residual - 2 * gap * self.twice_weighted_residual + gap**2 * self.squared_weight)

    @cached_property
    def bernoulli_variance(self) -> Array:
        """The weighted sum of value * (1 - value)."""
        return (self._both(_WA) - self.squared_error).clip(min=0)

    @property
    def fixed_weight_variance(self) -> Array:
        """The variance of D if outcomes are redrawn and each row keeps its weight."""
        return (self._both(_WWA) - self._both(_WWAA)).clip(min=0)

    def by_outcome(self) -> tuple[Array, Array, Array]:
        """The rows, their weight and their squared weight, each as `[..., bin, outcome]`."""
        return self._each(_ROWS), self._each(_W), self._each(_WW)

    def miss_moments(self, of_squared_weights: bool = False) -> tuple[Array, Array, Array]:
        """The weighted sums of the miss to the powers 0, 1 and 2, each as `[..., bin, outcome]`."""
        first = _WW if of_squared_weights else _W
        return self._each(first), self._each(first + 1), self._each(first + 2)

    # Each measure reduces the axis of bins, and keeps any before it.

    def ece(self) -> Array:
        return np.asarray(np.abs(self.residual).sum(axis=-1) / (self.total + _TINY))

    def gaps(self) -> Array:
        """Each bin's confidence minus its frequency: positive where the model says too much."""
        return ratio(-self.residual, self.weight)

    def signed_gap(self) -> Array:
        return ratio(-self.residual.sum(axis=-1), self.total)

    def mce(self) -> Array:
        return np.asarray(np.abs(self.gaps()).max(axis=-1))

    def overconfidence_error(self) -> Array:
        return ratio((self.expected_hits * np.maximum(self.gaps(), 0)).sum(axis=-1), self.total)

    def pair_weight(self) -> Array:
        """The weight of the ordered pairs of different rows in each bin: N (N - 1) without weights."""
        pairs = self.weight**2 - self.squared_weight
        return np.where((self.rows > 1) & (pairs > 1e-9 * self.squared_weight), pairs, 0.0)

    def debiased_mean_square(self) -> Array:
        """An unbiased estimate of the mean squared gap, which can be negative. Bins of one row add 0."""
        squared_gaps = ratio(self.residual**2 - self.squared_residual, self.pair_weight())
        return ratio((self.weight * squared_gaps).sum(axis=-1), self.total)

    def rms_error(self, debiased: bool = False) -> Array:
        if debiased:
            return np.asarray(np.sqrt(np.maximum(self.debiased_mean_square(), 0)))
        return np.asarray(np.sqrt(ratio((self.weight * self.gaps() ** 2).sum(axis=-1), self.total)))


class BinCounter:
    """Adds pairs into tables on one set of edges."""

    def __init__(
        self, binning: Binning, edges: Array, precision: int, dtype: Any, weights: Array | None, n_groups: int = 1
    ) -> None:
        if (len(edges) - 1) * n_groups > _MOST_TABLE_CELLS:
            problem = f"{n_groups:,} classes or groups of {len(edges) - 1:,} bins are too many"
            raise InputError(problem, f"Keep their product within {_MOST_TABLE_CELLS:,}.")
        self.edges = edges
        self.thresholds = binning.thresholds(edges, precision, dtype)
        self.by_arithmetic = binning.is_equal_width and binning.closed == "right" and precision >= FLOAT32
        self.shape = len(edges) - 1, 2, n_groups, 4 if weights is None else 8

    @property
    def most_spans(self) -> int:
        return min(max(_CELLS_IN_ALL_SPANS // (self.shape[0] * self.shape[2]), 2), MOST_SPANS)

    def add(self, table: Array, values: Array, outcomes: Array, weights: Array | None, groups: Array | None) -> None:
        weights = None if weights is None else read_only(weights)
        sums = np.zeros((len(table), 2, COPIES, table.shape[3])) if groups is None else table
        rows = read_only(values), read_only(outcomes), weights, _NO_GROUPS if groups is None else read_only(groups)
        if not tally(*rows, self.thresholds, self.by_arithmetic, sums):
            raise DoubtError
        if groups is None:
            table += sums.sum(axis=2, keepdims=True)

    def count(self, pairs: Pairs, groups: Array | None) -> Array:
        """`table[bin, outcome, group, sum]`."""

        def span(start: int, stop: int) -> Array:
            table = np.zeros(self.shape)
            for part in blocks(start, stop, 1):
                weights = None if pairs.weights is None else pairs.weights[part]
                self.add(
                    table, pairs.values[part], pairs.outcomes[part], weights, None if groups is None else groups[part]
                )
            return table

        first, *others = map_spans(span, len(pairs), 4, self.most_spans)
        return sum(others, first)


def count_pairs(pairs: Pairs, binning: Binning) -> BinTotals:
    if binning.ties == "split":
        return count_groups(pairs, binning, np.zeros(len(pairs), np.int32), 1)[0]
    edges = binning.edges_for(pairs)
    return BinTotals(
        edges,
        BinCounter(binning, edges, pairs.precision, pairs.values.dtype, pairs.weights).count(pairs, None)[:, :, 0],
    )


def count_groups(pairs: Pairs, binning: Binning, groups: Array, n_groups: int) -> BinTotals:
    """Totals for each group, numbered from 0, on the edges of all rows together."""
    edges, groups = binning.edges_for(pairs), groups.astype(np.int32, copy=False)
    if binning.ties == "split":
        cells = count_groups(
            pairs, Binning(1), groups * binning.n_bins + bin_numbers(pairs, binning), n_groups * binning.n_bins
        )
        return BinTotals(edges, cells.sums.reshape(n_groups, binning.n_bins, *cells.sums.shape[2:]))
    table = BinCounter(binning, edges, pairs.precision, pairs.values.dtype, pairs.weights, n_groups).count(
        pairs, groups
    )
    return BinTotals(edges, np.moveaxis(table, 2, 0))


def bin_numbers(pairs: Pairs, binning: Binning) -> Array:
    """Each row's bin, from 0."""
    if binning.ties == "together":
        thresholds = binning.thresholds(binning.edges_for(pairs), pairs.precision, pairs.values.dtype)
        bins = np.empty(len(pairs), np.int64)
        find_bins(read_only(pairs.values), thresholds, bins)
        return bins
    order, bins = np.argsort(pairs.values, kind="stable"), np.empty(len(pairs), np.int64)
    if pairs.weights is None:
        bins[order] = np.arange(len(pairs)) * binning.n_bins // len(pairs)
    else:
        reached = np.cumsum(pairs.weights[order])
        bins[order] = (reached - pairs.weights[order]) / reached[-1] * (binning.n_bins * (1 + MASS_SLACK))
    return bins.clip(max=binning.n_bins - 1)


def totals_of(predictions: Predictions, binning: Binning) -> BinTotals:
    """Count predictions. Where the arrays allow, they are checked and counted in a single read."""
    if binning.strategy != "uniform":
        return count_pairs(predictions.pairs, binning)
    weights, precision = predictions.weights, precision_of(predictions.scores, predictions.kind)
    counter = BinCounter(binning, binning.fixed_edges, precision, dtype_of(precision), weights)

    def count(rows: Rows, part: slice) -> Array:
        table = np.zeros(counter.shape)
        counter.add(table, rows.values, rows.outcomes, None if weights is None else weights[part], None)
        return table

    first, *others = predictions.map_rows(count)
    return BinTotals(counter.edges, sum(others, first)[:, :, 0])


def count_binnings(pairs: Pairs, binnings: Sequence[Binning]) -> BinTotals:
    """One leading entry per binning, padded with empty bins to the longest."""
    ranked, most = pairs.ranked, max(binning.n_bins for binning in binnings)
    edges, cuts = np.ones((len(binnings), most + 1)), np.full((len(binnings), most), len(pairs))
    for i, binning in enumerate(binnings):
        edges[i, : binning.n_bins + 1] = own = binning.edges_for(pairs)
        thresholds = binning.thresholds(own, pairs.precision, pairs.values.dtype)
        cuts[i, : binning.n_bins - 1] = np.searchsorted(ranked.values, thresholds, side="right")
    # Count the runs of rows that no edge divides; every bin is a few whole runs.
    ends = np.unique(cuts)
    runs = np.repeat(np.arange(len(ends), dtype=np.int32), np.diff(ends, prepend=0))
    run_sums = count_groups(ranked, Binning(1), runs, len(ends)).sums[:, 0]
    sums = np.zeros((len(binnings), most, *run_sums.shape[1:]))
    for i, own_cuts in enumerate(cuts):
        filled, first_runs = np.unique(np.searchsorted(own_cuts, ends), return_index=True)
        sums[i, filled] = np.add.reduceat(run_sums, first_runs)
    return BinTotals(edges, sums)
