"""Add rows into bins."""

import numpy as np

from calibrant.kernels.jit import Array, kernel, step
from calibrant.kernels.simd import add_powers, like

_TILE = 512
_SIFT = 128
_MOST_EDGES_TO_SCAN = 128  # Up to here, comparing eight values at a time with every edge beats a search.
_COPIES = 4  # Neighbouring rows add into different copies, so that one busy bin does not stall the loop.


@step
def bin_of(value: float, inner_edges: Array) -> int:
    """How many of the sorted edges lie strictly below the value."""
    below, size = 0, inner_edges.size + 1
    while size > 1:
        half = size >> 1
        below += half * (inner_edges[np.uint64(below + half - 1)] < value)
        size -= half
    return below


@kernel
def find_bins(values: Array, inner_edges: Array, bins: Array) -> None:
    for i in range(values.size):
        bins[i] = bin_of(values[i], inner_edges)


@kernel
def tally(
    values: Array,
    outcomes: Array,
    weights: Array | None,
    groups: Array,
    inner_edges: Array,
    equal_width: bool,
    table: Array,
) -> bool:
    """Add each row's miss, a = |outcome - value|, into `table[bin, outcome, group]`. `groups` may be empty.

    A cell holds the sums of (w, w a, w a^2, 1) and, with weights, of (w^2, w^2 a, w^2 a^2, 1).
    `equal_width` promises that the edges are m / M in the values' precision. Returns False, leaving
    the table unusable, at a value outside [0, 1] or an outcome that is neither 0 nor 1.
    """
    n_bins, _, n_groups, width = table.shape
    flat, copies = table.reshape(-1), n_groups if groups.size else _COPIES
    sums = flat if groups.size else np.zeros(n_bins * 2 * copies * width)
    cells, misses = np.empty(_TILE, np.int32), np.empty(_TILE)
    for start in range(0, values.size, _TILE):
        size, base = np.uint64(min(_TILE, values.size - start)), np.uint64(start)
        valid = True
        for j in range(size):
            value, outcome = values[base + j], outcomes[base + j]
            valid &= (value >= 0) & (value <= 1) & (np.uint64(outcome) <= 1)
            misses[j] = abs(np.float64(np.int32(outcome)) - value)
            cells[j] = np.int32(outcome)
        if not valid:
            return False
        if equal_width:
            scale = like(n_bins, values[0])
            for j in range(size):
                nearest = np.rint(values[base + j] * scale)
                index = np.int32(np.int32(nearest) - np.int32(values[base + j] <= nearest / scale))
                cells[j] += 2 * max(index, np.int32(0))
        elif inner_edges.size <= _MOST_EDGES_TO_SCAN:
            for m in range(inner_edges.size):
                edge = inner_edges[m]
                for j in range(size):
                    cells[j] += 2 * (values[base + j] > edge)
        else:
            for j in range(size):
                cells[j] += 2 * bin_of(values[base + j], inner_edges)
        for j in range(size):
            copy = groups[base + j] if groups.size else np.int32(j & np.uint64(_COPIES - 1))
            cells[j] = (cells[j] * copies + copy) * width
        for j in range(size):
            if weights is None:
                add_powers(sums, cells[j], 1.0, misses[j])
            else:
                weight = weights[base + j]
                add_powers(sums, cells[j], weight, misses[j])
                add_powers(sums, cells[j] + 4, weight * weight, misses[j])
    if not groups.size:
        for cell in range(n_bins * 2):
            for copy in range(_COPIES):
                for lane in range(width):
                    flat[cell * width + lane] += sums[(cell * _COPIES + copy) * width + lane]
    return True


@kernel
def sift_first_bin(probs: Array, labels: Array, first_edge: float, sums: Array, others: Array) -> int:
    """With many classes, nearly every probability is a miss in the first bin. Sum those by column.

    Adds to `sums[power, class]` for powers 1 and 2. Lists the flat places of all other probabilities
    in `others`, for `tally`, and returns their number.
    """
    n, classes = probs.shape
    edge, zero = like(first_edge, probs[0, 0]), like(0, probs[0, 0])
    count = 0
    for i in range(n):
        label = labels[i]
        for start in range(0, classes, _SIFT):
            first, last = np.uint64(start), np.uint64(min(start + _SIFT, classes))
            found = False
            for k in range(first, last):
                is_other = (probs[i, k] > edge) | (np.int32(k) == np.int32(label))
                found |= is_other
                miss = np.float64(zero if is_other else probs[i, k])
                sums[0, k] += miss
                sums[1, k] += miss * miss
            if found:
                for k in range(first, last):
                    if (probs[i, k] > edge) | (np.int32(k) == np.int32(label)):
                        others[count] = i * classes + np.int64(k)
                        count += 1
    return count
