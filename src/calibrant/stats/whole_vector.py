"""Calibration of the whole probability vector: the kernel error of Widmann et al. (2019), and a test in linear time."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.null import total_variations
from calibrant.stats.classwise import ClassProbabilities, in_order_of_content
from calibrant.stats.null import LEAST_P_VALUE
from calibrant.stats.ranked import KERNEL_BANDWIDTH

_MOST_ROWS, _MOST_SCORES = 1 << 14, 1 << 22  # Of more, a random sample is measured.
_MOST_WORK = 1 << 30  # Rows, times each one's partners, times classes.
_PARTNERS = 2048  # Of each row, where all pairs would be too much work.
_ROWS_FOR_BANDWIDTH = 1024
_NEIGHBOURS = 128
_MOST_UNITS = 256  # More clusters are merged.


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
