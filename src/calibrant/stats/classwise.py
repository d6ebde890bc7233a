"""Calibration of every class's probability: each class against the rest, and the whole vector at once.

The whole vector's measure is the kernel error of Widmann et al. (2019), with a test in linear time.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, read_only
from calibrant._kernels.bins import sift_first_bin, tally_each
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.null import draw_labels, hash_rows, total_variations
from calibrant._kernels.softmax import softmax
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs
from calibrant.data.scores import FLOAT32, rounded
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import ClusterSums, random_signs, sign_flip_test
from calibrant.stats.intervals import null_variance
from calibrant.stats.null import LEAST_P_VALUE, CalibratedBins, simulated_p_value
from calibrant.stats.ranked import KERNEL_BANDWIDTH
from calibrant.stats.totals import BinCounter, BinTotals, count_pairs, ratio

_R = TypeVar("_R")

_CELLS_PER_BAND = 1 << 25
_SPARSE_CLASSES = 4  # Per bin: a row has fewer probabilities above the first edge than there are bins.
_CELLS_PER_BLOCK = 1 << 20
_WIDEST = 1 << 13  # Longer rows are still gathered 32 at a time, so that whole cache lines are written.

TACE_THRESHOLD = 0.01
CHEAP_CLASSES = 32  # A report measures every class by default only up to this many.

_DRAWS = 999
_LEAST_ROWS, _ROWS_PER_CELL, _LEAST_EVENTS = 4096, 30, 500  # What thinning must leave.
_BATCH = 8, 512  # Replicates per pass over the rows: as many as the table of hits allows.
_MOST_HITS = 1 << 24
_ROWS_PER_CARRY = 1 << 20  # Unweighted hits add up in float32, which counts exactly only so far.

_MOST_ROWS, _MOST_SCORES = 1 << 14, 1 << 22  # Of more, a random sample is measured.
_MOST_WORK = 1 << 30  # Rows, times each one's partners, times classes.
_PARTNERS = 2048  # Of each row, where all pairs would be too much work.
_ROWS_FOR_BANDWIDTH = 1024
_NEIGHBOURS = 128
_MOST_UNITS = 256  # More clusters are merged.


class ClassProbabilities:
    """The measured rows as an (n, K) matrix of probabilities. One score per row counts as two classes."""

    def __init__(self, predictions: Predictions) -> None:
        if predictions.kind == "confidence":
            raise InputError("classwise measures need every class's score", "Give probabilities or logits.")
        self.predictions = predictions
        self.pairs = predictions.pairs
        self.labels = predictions.labels
        self.n_classes = predictions.n_classes
        self._is_matrix = predictions.view == "top-label"
        self.dtype = predictions.scores.dtype if self._is_matrix else self.pairs.values.dtype
        is_computed = self._is_matrix and predictions.kind == "logits"
        self.precision = max(predictions.scores.precision, FLOAT32) if is_computed else self.pairs.precision

    def block(self, rows: slice | Array) -> Array:
        """Some rows, C-contiguous and within [0, 1]."""
        if not self._is_matrix:
            positive = self.pairs.values[rows]
            return read_only(np.stack([1 - positive, positive], axis=1))
        kept = self.predictions.kept
        scores = self.predictions.scores.block(rows if isinstance(kept, slice) else kept[rows])
        if self.predictions.kind == "probs":
            return read_only(scores.clip(0, 1)) if self.predictions.needs_clipping else scores
        out = np.empty_like(scores)
        softmax(scores, out)
        return read_only(out)

    def map_classes(self, work: Callable[[Pairs], _R]) -> list[_R]:
        """Call `work` on each class against the rest."""

        def of_each(columns: Array, outcomes: Array) -> list[_R]:
            return [
                work(Pairs(*own, self.pairs.weights, self.precision)) for own in zip(columns, outcomes, strict=True)
            ]

        return [result for part in self.map_columns(of_each) for result in part]

    def map_columns(self, work: Callable[[Array, Array], _R]) -> list[_R]:
        """Call `work` on the probabilities and the outcomes, as `[class, row]`, of a few classes at a time."""
        bands = blocks(0, self.n_classes, len(self.labels), _CELLS_PER_BAND)
        return [result for band in bands for result in self._map_band(work, band)]

    def _map_band(self, work: Callable[[Array, Array], _R], band: slice) -> list[_R]:
        n, classes = len(self.labels), np.arange(band.start, band.stop, dtype=np.int32)
        columns, labels = np.empty((len(classes), n), self.dtype), self.labels.astype(np.int32)

        def gather(start: int, stop: int) -> None:
            for part in blocks(start, stop, min(self.n_classes, _WIDEST)):
                columns[:, part] = self.block(part)[:, band].T

        def span(start: int, stop: int) -> list[_R]:
            parts = blocks(start, stop, n)
            return [work(columns[part], (labels == classes[part, None]).view(np.uint8)) for part in parts]

        map_spans(gather, n, self.n_classes)
        return [result for results in map_spans(span, len(classes), n) for result in results]


def class_totals(matrix: ClassProbabilities, binning: Binning, above: float | None = None) -> BinTotals:
    """Totals for each class against the rest; with `above`, of the probabilities that exceed it."""
    if binning.strategy == "quantile" or above is not None:
        return _count_each_class(matrix, binning, above)
    n_classes, weights = matrix.n_classes, matrix.pairs.weights
    counter = BinCounter(binning, binning.fixed_edges, matrix.precision, matrix.dtype, weights, n_classes)
    is_sparse = weights is None and binning.n_bins > 1 and n_classes >= _SPARSE_CLASSES * binning.n_bins
    add_block = _add_sparse_block if is_sparse else _add_block

    def span(start: int, stop: int) -> Array:
        table = np.zeros(counter.shape)
        for part in blocks(start, stop, n_classes, _CELLS_PER_BLOCK):
            add_block(counter, table, matrix, part)
        return table

    first, *others = map_spans(span, len(matrix.labels), n_classes, counter.most_spans)
    return BinTotals(counter.edges, np.moveaxis(sum(others, first), 2, 0))


def _add_block(counter: BinCounter, table: Array, matrix: ClassProbabilities, part: slice) -> None:
    block, weights = matrix.block(part), matrix.pairs.weights
    outcomes = np.zeros(block.shape, np.uint8)
    outcomes[np.arange(len(block)), matrix.labels[part]] = 1
    repeated = None if weights is None else np.repeat(weights[part], matrix.n_classes)
    classes = np.tile(np.arange(matrix.n_classes, dtype=np.int32), len(block))
    counter.add(table, block.reshape(-1), outcomes.reshape(-1), repeated, classes)


def _add_sparse_block(counter: BinCounter, table: Array, matrix: ClassProbabilities, part: slice) -> None:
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

    is_plain = binning.strategy == "quantile" and binning.ties == "together" and matrix.pairs.weights is None
    join: Callable[[list[Array]], Array]
    if is_plain and matrix.n_classes >= len(matrix.labels):  # A call for each class would cost more than its rows.
        parts, join = matrix.map_columns(partial(_count_columns, binning, above, matrix.precision)), np.concatenate
    else:
        parts, join = matrix.map_classes(count), np.stack
    return BinTotals(join([part.edges for part in parts]), join([part.sums for part in parts]))


def _count_columns(binning: Binning, above: float | None, precision: int, columns: Array, outcomes: Array) -> BinTotals:
    """Many classes' equal-mass bins in one go. What is not above the floor goes into one more bin, which is dropped."""
    floor = columns.dtype.type(-1 if above is None else rounded(above, precision))
    edges, sums = np.zeros((len(columns), binning.n_bins + 1)), np.zeros((len(columns), binning.n_bins, 2, 4))
    kept = slice(None) if above is None else columns.max(axis=1) > floor
    columns, ranked = read_only(columns[kept]), np.sort(columns[kept])
    n = columns.shape[1]
    sizes = n if above is None else np.count_nonzero(ranked > floor, axis=1, keepdims=True)
    edges[kept, 1:-1] = np.take_along_axis(ranked, np.atleast_2d(n - sizes + binning.edge_ranks(sizes)), 1)
    edges[:, -1] = 1
    inner = np.maximum(binning.thresholds(edges[kept], precision, columns.dtype), floor)
    tables = np.zeros((len(columns), binning.n_bins + 1, 2, 1, 4))
    one_group = read_only(np.zeros(n, np.int32))
    tally_each(columns, read_only(outcomes[kept]), one_group, read_only(np.insert(inner, 0, floor, 1)), tables)
    sums[kept] = tables[:, 1:, :, 0]
    return BinTotals(edges, sums)


def in_order_of_content(matrix: ClassProbabilities, weights: Array, tags: Array | None = None) -> Array:
    """The rows' numbers, so that a row draws the same random numbers wherever it stands. `tags` count as content."""
    hashes = weights.astype(np.float32).view(np.uint32).astype(np.uint64)
    if tags is not None:
        hashes += tags.astype(np.uint64) << np.uint64(32)

    def span(start: int, stop: int) -> None:
        for part in blocks(start, stop, matrix.n_classes):
            hash_rows(matrix.block(part).astype(np.float32).view(np.uint32), hashes[part])

    map_spans(span, len(hashes), matrix.n_classes)
    return np.argsort(hashes)


def classwise_null(
    matrix: ClassProbabilities,
    binning: Binning,
    totals: BinTotals,
    rng: np.random.Generator,
    clusters: ClusterSums | None = None,
) -> tuple[float, float]:
    """The noise floor and the p-value of the classwise ECE."""
    design_effect = clusters.design_effect if clusters else 1.0
    simulated = simulated_errors(matrix, binning, totals, rng, design_effect, thinning(totals))
    p_value = simulated_p_value(float(totals.ece().mean()), simulated)
    if clusters:
        p_value = max(p_value, sign_flip_test(clusters, random_signs(rng, len(clusters.shares), _DRAWS)))
    return float(simulated.mean()), p_value


def thinning(totals: BinTotals) -> int:
    """One row in this many is enough to show how the classes' errors vary together."""
    rows = float(totals.effective_rows[0])
    events = float(totals.bernoulli_variance.sum() / totals.total[0]) * rows
    return max(int(min(rows / max(_LEAST_ROWS, _ROWS_PER_CELL * totals.weight.size), events / _LEAST_EVENTS)), 1)


def simulated_errors(
    matrix: ClassProbabilities,
    binning: Binning,
    totals: BinTotals,
    rng: np.random.Generator,
    design_effect: Array | float = 1.0,
    step: int = 1,
) -> Array:
    """Classwise ECEs of labels drawn from the model's own probabilities, on the fixed bins of `totals`.

    With a `step`, one row in that many gives their spread, and their mean is the classes' exact noise floor.
    """
    n, n_classes = len(matrix.labels), matrix.n_classes
    weights = np.ones(n) if matrix.pairs.weights is None else matrix.pairs.weights
    unit = weights.max()
    weights = weights / unit
    rows: Any = in_order_of_content(matrix, weights)[::step]
    streams, weights = (
        np.arange(len(rows), dtype=np.uint64),
        weights[rows].astype(np.float32 if matrix.pairs.weights is None else np.float64),
    )
    thresholds = binning.thresholds(totals.edges, matrix.precision, matrix.dtype)
    is_filled = totals.rows > 0  # Of many classes, most have rows in the first bin only.
    cells = (np.cumsum(is_filled).reshape(is_filled.shape) - 1).clip(min=0)
    expected = totals.expected_hits[is_filled, None] / unit
    batch = int(np.clip(_MOST_HITS // len(expected) // _BATCH[0] * _BATCH[0], *_BATCH))
    seeds = rng.integers(2**63, size=-(-_DRAWS // batch), dtype=np.uint64)
    # Redrawn labels keep their rows' weights. Where weights follow the label, this restores the variance.
    inflation = np.sqrt(ratio(null_variance(totals), totals.fixed_weight_variance))
    inflation = np.where(inflation > 0, inflation, 1.0) * np.sqrt(design_effect * step)

    def replicate(seed: np.uint64) -> Array:
        hits, room = np.zeros((len(expected), batch)), np.empty(batch // 2, np.uint64)
        for run in blocks(0, len(rows), 1, _ROWS_PER_CARRY):
            own = np.zeros(hits.shape, np.float32) if matrix.pairs.weights is None else hits
            for part in blocks(run.start, run.stop, n_classes):
                drawn_for = matrix.block(rows[part]), weights[part], streams[part] + seed
                draw_labels(*drawn_for, thresholds, cells, room, room.view(np.int32), own)
            if own is not hits:
                hits += own
        hits -= expected if step == 1 else hits.mean(axis=1, keepdims=True)
        return np.asarray(np.einsum("c,cr->r", inflation[is_filled], np.abs(hits, out=hits)))

    spans = map_spans(
        lambda start, stop: [replicate(seed) for seed in seeds[start:stop]], len(seeds), len(rows) * n_classes * 32
    )
    simulated = np.concatenate([sums for span in spans for sums in span])[:_DRAWS] * unit / totals.total.sum()
    if step > 1:
        simulated += CalibratedBins.matching(totals, design_effect).noise_floor().mean() - simulated.mean()
    return np.asarray(simulated)


@dataclass(frozen=True)
class WholeVector:
    """Whether every class occurs as often as stated, among rows that state the same probabilities for all classes.

    Attributes:
        value: The unbiased squared kernel calibration error, which noise can make negative.
        p_value: Of the test on pairs of similar rows.
        bandwidth: The kernel is exp(-distance / bandwidth). It is the median total variation between rows.
        n: The rows that were used.
        has_all_pairs: Whether `value` is the mean over every pair of rows, and not over a random part of them.
    """

    value: float
    p_value: float | None
    bandwidth: float
    n: int
    has_all_pairs: bool


class _Rows(NamedTuple):
    """`residuals` are weighted. Rows with one owner, their cluster, are never paired."""

    probs: Array
    residuals: Array
    weights: Array
    owners: Array

    def take(self, rows: slice | Array) -> "_Rows":
        return _Rows._make(column[rows] for column in self)

    def distances(self, other: "_Rows") -> Array:
        out = np.empty((len(self.probs), len(other.probs)), np.float32)
        total_variations(self.probs, np.ascontiguousarray(other.probs.T), self.owners, other.owners, out)
        return out

    def kernel(self, other: "_Rows", bandwidth: float) -> Array:
        exponents = self.distances(other)
        return np.asarray(np.exp(np.multiply(exponents, -1 / bandwidth, out=exponents), out=exponents))


def whole_vector(
    matrix: ClassProbabilities, clusters: Array | None, rng: np.random.Generator, is_testable: bool = True
) -> WholeVector | None:
    """None without two independent rows. `clusters` numbers each row's."""
    n, n_classes = len(matrix.labels), matrix.n_classes
    weights = np.ones(n) if matrix.pairs.weights is None else matrix.pairs.weights / matrix.pairs.weights.max()
    # The rows' own order may follow their labels, and equal rows would then be paired by label.
    order = in_order_of_content(matrix, weights, matrix.labels + (0 if clusters is None else clusters * n_classes))
    chosen = order[rng.choice(n, min(n, _MOST_ROWS, max(_MOST_SCORES // n_classes, 2)), replace=False)]
    probs, weights = matrix.block(chosen).astype(np.float32), weights[chosen]
    residuals = -probs.astype(np.float64)
    residuals[np.arange(len(chosen)), matrix.labels[chosen]] += 1
    owners = chosen if clusters is None else clusters[chosen]
    rows = _Rows(probs, residuals * weights[:, None], weights, owners.astype(np.int32))
    if not (bandwidth := _median_distance(rows.take(slice(_ROWS_FOR_BANDWIDTH)))):
        return None
    has_all_pairs = n == len(chosen) and n * probs.size <= _MOST_WORK
    partners = n if has_all_pairs else max(min(_PARTNERS, _MOST_WORK // probs.size), 2)
    parts = [_pair_sums(rows.take(part), bandwidth) for part in blocks(0, len(chosen), 1, partners)]
    total, weight = np.sum(parts, axis=0).tolist()
    p_value = _neighbour_test(rows, clusters is not None) if is_testable else None
    return WholeVector(total / weight, p_value, bandwidth, len(chosen), has_all_pairs) if weight else None


def _median_distance(rows: _Rows) -> float | None:
    """Never 0, though most rows be equal."""
    distances = np.sort(rows.distances(rows), axis=None)
    n = int(np.searchsorted(distances, np.float32(np.inf)))
    return max(float(distances[(n - 1) // 2] + distances[n // 2]) / 2, 1e-6) if n else None


def _pair_sums(rows: _Rows, bandwidth: float) -> tuple[float, float]:
    """Over all pairs of rows with different owners: the sum of the kernel times their residuals, and their weight."""
    n, residuals = len(rows.probs), rows.residuals.astype(np.float32)
    tiles = [(a, b) for a in blocks(0, n, 1, 256) for b in blocks(a.start, n, 1, 256)]

    def tile_sum(a: slice, b: slice) -> float:
        nearby = rows.take(a).kernel(rows.take(b), bandwidth) @ residuals[b]
        return (1 if a == b else 2) * float(np.sum(nearby * rows.residuals[a]))

    spans = map_spans(lambda start, stop: sum(tile_sum(*tile) for tile in tiles[start:stop]), len(tiles), 1 << 16)
    of_owners = np.bincount(np.unique(rows.owners, return_inverse=True)[1], rows.weights)
    return sum(spans), float(2 * of_owners[1:] @ np.cumsum(of_owners)[:-1])


def _neighbour_test(rows: _Rows, is_clustered: bool) -> float:
    """Pairs of similar rows hold nearly all the evidence, so only those within blocks of the sorted rows are summed.

    The sum's variance and skewness are those under random signs for each row or cluster. A sample that happens to
    hold few surprises looks steady, so calibration's variance is a floor.
    """
    second, top = np.argsort(rows.probs, axis=1, kind="stable")[:, -2:].T
    order = np.lexsort((rows.probs.max(axis=1), second, top))
    by_units, total, squares, cubes, expected = np.zeros(_MOST_UNITS**2), 0.0, 0.0, 0.0, 0.0
    for part in blocks(0, len(order), 1, _NEIGHBOURS):
        block = rows.take(order[part])
        kernel, probs = block.kernel(block, KERNEL_BANDWIDTH), block.probs.astype(np.float64)
        terms, products, cross = kernel * (block.residuals @ block.residuals.T), probs @ probs.T, probs**2 @ probs.T
        variances = (products - cross - cross.T + products**2) * kernel**2
        expected += float(block.weights**2 @ variances @ block.weights**2)
        squares += float(np.vdot(terms, terms))
        if is_clustered:
            units = block.owners % _MOST_UNITS
            np.add.at(by_units, (units[:, None] * _MOST_UNITS + units).ravel(), terms.ravel())
        else:
            total, cubes = total + float(terms.sum()), cubes + float(np.vdot(terms @ terms, terms))
    floor = max(expected / squares, 1) if squares else 1
    if is_clustered:
        terms = by_units.reshape(_MOST_UNITS, -1) * (1 - np.eye(_MOST_UNITS))
        total, squares, cubes = float(terms.sum()), float(np.vdot(terms, terms)), float(np.vdot(terms @ terms, terms))
    if total <= 0 or squares < 1e-150:
        return 1.0
    return _skewed_tail(total / math.sqrt(2 * squares * floor), 8 * cubes / (2 * squares) ** 1.5)


def _skewed_tail(z: float, skewness: float) -> float:
    """The upper tail of a standardised gamma variable, by Wilson and Hilferty's cube root."""
    skewness = max(skewness, 1e-6)
    normal = 6 / skewness * ((1 + skewness * z / 2) ** (1 / 3) - 1) + skewness / 6
    return max(math.erfc(normal / math.sqrt(2)) / 2, LEAST_P_VALUE)
