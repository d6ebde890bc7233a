"""Rows into bin totals."""

from typing import Any

import numpy as np

from calibrant.bins.binning import MASS_SLACK, Binning
from calibrant.bins.totals import BinTotals
from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.pool import MOST_SPANS, blocks, map_spans
from calibrant.kernels.tally import find_bins, sift_first_bin, tally
from calibrant.predictions import InputError, Pairs, Predictions
from calibrant.predictions.classes import ClassProbabilities
from calibrant.predictions.rows import DoubtError, Rows, precision_of
from calibrant.predictions.scores import FLOAT32, dtype_of, rounded

_MOST_TABLE_CELLS = 1 << 22  # Classes or groups times bins: 256 MB, or twice that with weights.
_CELLS_IN_ALL_SPANS = 1 << 16  # Each span fills its own table, so large tables get few spans.
_SPARSE_CLASSES = 4  # Per bin: a row has fewer probabilities above the first edge than there are bins.
_CELLS_PER_BLOCK = 1 << 20
_NO_GROUPS = read_only(np.empty(0, np.int32))  # Not None, so that the kernel is compiled once for both.


class _Counter:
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
        groups = _NO_GROUPS if groups is None else read_only(groups)
        if not tally(
            read_only(values), read_only(outcomes), weights, groups, self.thresholds, self.by_arithmetic, table
        ):
            raise DoubtError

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
        edges, _Counter(binning, edges, pairs.precision, pairs.values.dtype, pairs.weights).count(pairs, None)[:, :, 0]
    )


def count_groups(pairs: Pairs, binning: Binning, groups: Array, n_groups: int) -> BinTotals:
    """Totals for each group, numbered from 0, on the edges of all rows together."""
    edges, groups = binning.edges_for(pairs), groups.astype(np.int32, copy=False)
    if binning.ties == "split":
        cells = count_groups(
            pairs, Binning(1), groups * binning.n_bins + bin_numbers(pairs, binning), n_groups * binning.n_bins
        )
        return BinTotals(edges, cells.sums.reshape(n_groups, binning.n_bins, *cells.sums.shape[2:]))
    table = _Counter(binning, edges, pairs.precision, pairs.values.dtype, pairs.weights, n_groups).count(pairs, groups)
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
    counter = _Counter(binning, binning.fixed_edges, precision, dtype_of(precision), weights)

    def count(rows: Rows, part: slice) -> Array:
        table = np.zeros(counter.shape)
        counter.add(table, rows.values, rows.outcomes, None if weights is None else weights[part], None)
        return table

    first, *others = predictions.map_rows(count)
    return BinTotals(counter.edges, sum(others, first)[:, :, 0])


def class_totals(matrix: ClassProbabilities, binning: Binning, above: float | None = None) -> BinTotals:
    """Totals for each class against the rest; with `above`, of the probabilities that exceed it."""
    if binning.strategy == "quantile" or above is not None:
        return _count_each_class(matrix, binning, above)
    n_classes, weights = matrix.n_classes, matrix.pairs.weights
    counter = _Counter(binning, binning.fixed_edges, matrix.precision, matrix.dtype, weights, n_classes)
    is_sparse = weights is None and binning.n_bins > 1 and n_classes >= _SPARSE_CLASSES * binning.n_bins
    add_block = _add_sparse_block if is_sparse else _add_block

    def span(start: int, stop: int) -> Array:
        table = np.zeros(counter.shape)
        for part in blocks(start, stop, n_classes, _CELLS_PER_BLOCK):
            add_block(counter, table, matrix, part)
        return table

    first, *others = map_spans(span, len(matrix.labels), n_classes, counter.most_spans)
    return BinTotals(counter.edges, np.moveaxis(sum(others, first), 2, 0))


def _add_block(counter: _Counter, table: Array, matrix: ClassProbabilities, part: slice) -> None:
    block, weights = matrix.block(part), matrix.pairs.weights
    outcomes = np.zeros(block.shape, np.uint8)
    outcomes[np.arange(len(block)), matrix.labels[part]] = 1
    repeated = None if weights is None else np.repeat(weights[part], matrix.n_classes)
    classes = np.tile(np.arange(matrix.n_classes, dtype=np.int32), len(block))
    counter.add(table, block.reshape(-1), outcomes.reshape(-1), repeated, classes)


def _add_sparse_block(counter: _Counter, table: Array, matrix: ClassProbabilities, part: slice) -> None:
    """`_add_block` without weights, where few probabilities leave the first bin."""
    block, labels = matrix.block(part), read_only(matrix.labels[part])
    sums, places = np.zeros((2, matrix.n_classes)), np.empty(block.size, np.int32)
    places = places[: sift_first_bin(block, labels, float(counter.thresholds[0]), sums, places)]
    rows, classes = np.divmod(places, np.int32(matrix.n_classes))
    counter.add(table, block.reshape(-1)[places], (labels[rows] == classes).view(np.uint8), None, classes)
    sifted = len(block) - np.bincount(classes, minlength=matrix.n_classes)
    table[0, 0] += np.column_stack([sifted, *sums, sifted])


def _count_each_class(matrix: ClassProbabilities, binning: Binning, above: float | None) -> BinTotals:
    """Each class on its own edges, which needs its whole column."""

    def count(pairs: Pairs) -> BinTotals:
        if above is not None:
            pairs = pairs.take(np.flatnonzero(pairs.values > rounded(above, pairs.precision)))
        if len(pairs):
            return count_pairs(pairs, binning)
        return BinTotals(np.zeros(binning.n_bins + 1), np.zeros((binning.n_bins, 2, 4 if pairs.weights is None else 8)))

    parts = matrix.map_classes(count)
    return BinTotals(np.stack([part.edges for part in parts]), np.stack([part.sums for part in parts]))
