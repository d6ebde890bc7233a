"""Each class against the rest: its probabilities, its totals, and their law under calibration."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, read_only
from calibrant._kernels.bins import sift_first_bin
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.null import draw_labels, hash_rows
from calibrant._kernels.softmax import softmax
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs
from calibrant.data.scores import FLOAT32, rounded
from calibrant.stats.binned import ece
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import ClusterSums, random_signs, sign_flip_test
from calibrant.stats.intervals import null_variance
from calibrant.stats.null import CalibratedBins, simulated_p_value
from calibrant.stats.totals import BinCounter, BinTotals, count_pairs, ratio

_R = TypeVar("_R")

_CELLS_PER_BAND = 1 << 24
_SPARSE_CLASSES = 4  # Per bin: a row has fewer probabilities above the first edge than there are bins.
_CELLS_PER_BLOCK = 1 << 20

TACE_THRESHOLD = 0.01
CHEAP_CLASSES = 32  # A report measures every class by default only up to this many.

_DRAWS = 999
_LEAST_ROWS, _ROWS_PER_CELL, _LEAST_EVENTS = 4096, 30, 500  # What thinning must leave.
_BATCH = 8, 512  # Replicates per pass over the rows: as many as the table of hits allows.
_MOST_HITS = 1 << 24
_ROWS_PER_CARRY = 1 << 20  # Unweighted hits add up in float32, which counts exactly only so far.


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
        """Call `work` on each class against the rest. Columns are gathered a bounded band at a time."""
        width = max(_CELLS_PER_BAND // len(self.labels), 1)
        bands = (range(k, min(k + width, self.n_classes)) for k in range(0, self.n_classes, width))
        return [result for band in bands for result in self._map_band(work, band)]

    def _map_band(self, work: Callable[[Pairs], _R], band: range) -> list[_R]:
        n = len(self.labels)
        columns = np.empty((len(band), n), self.dtype)

        def gather(start: int, stop: int) -> None:
            for part in blocks(start, stop, self.n_classes):
                columns[:, part] = self.block(part)[:, band.start : band.stop].T

        def against_the_rest(j: int) -> Pairs:
            return Pairs(columns[j], (self.labels == band[j]).view(np.uint8), self.pairs.weights, self.precision)

        map_spans(gather, n, self.n_classes)
        spans = map_spans(lambda start, stop: [work(against_the_rest(j)) for j in range(start, stop)], len(band), n)
        return [result for span in spans for result in span]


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

    parts = matrix.map_classes(count)
    return BinTotals(np.stack([part.edges for part in parts]), np.stack([part.sums for part in parts]))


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
    p_value = simulated_p_value(float(ece(totals).mean()), simulated)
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
