"""Classwise ECE under calibration. Classes compete for each row's label, so labels are drawn row by row."""

from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals
from calibrant.bins.totals import ratio
from calibrant.inference.clusters import ClusterSums
from calibrant.inference.flips import flip_test, random_signs
from calibrant.inference.noise import CalibratedBins, simulated_p_value
from calibrant.inference.weights import null_variance
from calibrant.kernels.jit import Array
from calibrant.kernels.pool import blocks, map_spans
from calibrant.kernels.resample import draw_labels, hash_rows
from calibrant.measures.binned import ece
from calibrant.predictions.classes import ClassProbabilities

_DRAWS = 999
_LEAST_ROWS, _ROWS_PER_CELL, _LEAST_EVENTS = 4096, 30, 500  # What thinning must leave.
_BATCH = 8, 512  # Replicates per pass over the rows: as many as the table of hits allows.
_MOST_HITS = 1 << 24
_ROWS_PER_CARRY = 1 << 20  # Unweighted hits add up in float32, which counts exactly only so far.


def _in_order_of_content(matrix: ClassProbabilities, weights: Array) -> Array:
    """The rows' numbers, so that a row draws the same labels wherever it stands."""
    hashes = weights.astype(np.float32).view(np.uint32).astype(np.uint64)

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
        p_value = max(p_value, flip_test(clusters, random_signs(rng, len(clusters.shares), _DRAWS)))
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
    rows: Any = _in_order_of_content(matrix, weights)[::step]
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
