"""Loops that add rows into bins: in all, by cluster, and into running totals with a fine grid."""

import numpy as np

from calibrant._base.types import Array, read_only
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import on_stack
from calibrant._kernels.simd import add_powers, like, to_bits

_TILE = 512
_SIFT = 128
_MOST_EDGES_TO_SCAN = 128  # Up to here, comparing eight values at a time with every edge beats a search.
COPIES = 4  # Neighbouring rows add into different copies, so that one busy bin does not stall the loop.

CELLS = 16_384
MARK_SUMS = 4
_HALF = CELLS // 2
_STEPS = 4096  # Equal steps from 0 to 1.
_BITS_OF_HALF = 1022 << 52
_FINE, _COARSE = 45, 51  # Shifts that leave 128 and 2 cuts to each halving of the distance from 0 or 1.
_FINE_CUTS = 32 * 128
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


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
    """`bin_of` for each value. Bisecting many at once needs no branch that could be mispredicted."""
    for first in range(0, values.size, _TILE):
        start, stop = np.uint64(first), np.uint64(min(first + _TILE, values.size))
        for i in range(start, stop):
            bins[i] = 0
        size = inner_edges.size + 1
        while size > 1:
            half = size >> 1
            for i in range(start, stop):
                bins[i] += half * (inner_edges[np.uint64(bins[i] + half - 1)] < values[i])
            size -= half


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
    """Add each row's miss, a = |outcome - value|, into `table[bin, outcome, group]`.

    If `groups` is empty, the rows take turns among `COPIES` groups.
    A cell holds the sums of (w, w a, w a^2, 1) and, with weights, of (w^2, w^2 a, w^2 a^2, 1).
    `equal_width` promises that the edges are m / M in the values' precision. Returns False, leaving
    the table unusable, at a value outside [0, 1] or an outcome that is neither 0 nor 1.
    """
    n_bins, _, copies, width = table.shape
    cells, misses = on_stack(_TILE, np.int32), on_stack(_TILE, np.float64)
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
            copy = groups[base + j] if groups.size else np.int32(j & np.uint64(COPIES - 1))
            cells[j] = (cells[j] * copies + copy) * width
        for j in range(size):
            if weights is None:
                add_powers(table, cells[j], 1.0, misses[j])
            else:
                weight = weights[base + j]
                add_powers(table, cells[j], weight, misses[j])
                add_powers(table, cells[j] + 4, weight * weight, misses[j])
    return True


@kernel
def tally_each(values: Array, outcomes: Array, groups: Array, inner_edges: Array, tables: Array) -> None:
    """`tally` for each entry along the first axis of all but `groups`, of checked values without weights."""
    for j in range(len(values)):
        # A literal False would have `tally` compiled again.
        tally(values[j], outcomes[j], None, groups, inner_edges[j], np.bool_(False), tables[j])  # type: ignore[arg-type]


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


@kernel
def add_by_unit(values: Array, thresholds: Array, terms: Array, units: Array, out: Array) -> None:
    """Add each row's term into `out[unit, bin]`."""
    for i in range(values.size):
        out[np.uint64(units[i]), np.uint64(bin_of(values[i], thresholds))] += terms[i]


def _edges() -> Array:
    fine = _BITS_OF_HALF - (np.arange(1, _FINE_CUTS + 1) << _FINE)
    coarse = np.arange(fine[-1] - (1 << _COARSE), 0, -(1 << _COARSE))
    cuts = np.sort(np.concatenate([np.arange(1, _STEPS // 2 + 1) / _STEPS, np.append(fine, coarse).view(np.float64)]))
    lower = np.concatenate([np.zeros(_HALF + 1 - len(cuts)), cuts])
    return read_only(np.concatenate([lower, 1 - lower[-2::-1]]))


EDGES = _edges()  # The first cell holds exactly 0, and the last exactly 1.


@step
def _cell_of(value: float) -> np.int32:
    """Count the cuts between the value and one half, without a search."""
    distance = min(value, 1 - value)
    depth = _BITS_OF_HALF - to_bits(distance)
    cuts = min(depth >> _FINE, _FINE_CUTS + ((depth - (_FINE_CUTS << _FINE)) >> _COARSE))
    cuts = _HALF - 1 if distance == 0 else cuts + _STEPS // 2 - np.int32(np.ceil(distance * _STEPS))
    return np.int32(_HALF - 1 - cuts if value <= 0.5 else _HALF + cuts)


@kernel
def add_rows(
    values: Array,
    outcomes: Array,
    weights: Array | None,
    groups: Array | None,
    units: Array | None,
    thresholds: Array,
    first_bins: Array,
    bins: Array,
    grid: Array,
    unit_sums: Array,
) -> None:
    """Add checked rows into `bins[group, bin, outcome]` and `grid[group, cell]`, with the sums of `tally`.

    Each row goes into two bins: `thresholds` holds two binnings end to end, each closed by infinity, and
    `first_bins[cell]` says where to start looking in each. A cell also sums a mark that is scrambled from
    the value, and its square: they show whether all its values are equal.
    `unit_sums[group, unit]` takes the residual in each bin, and last the weight.
    """
    n_bins, n_cells = bins.shape[1], grid.shape[1]
    width = 4 if weights is None else 8
    shift = round(np.log2(CELLS / n_cells))
    bin_sums, cell_sums = bins.reshape(-1), grid.reshape(-1)
    cells, found = np.empty(_TILE, np.int32), np.empty((2, _TILE), np.int32)
    misses, marks = np.empty(_TILE), np.empty(_TILE)
    for start in range(0, values.size, _TILE):
        size, base = np.uint64(min(_TILE, values.size - start)), np.uint64(start)
        for j in range(size):
            value = np.float64(values[base + j]) + 0.0
            cells[j] = _cell_of(value)
            misses[j] = abs(np.float64(np.int32(outcomes[base + j])) - value)
            marks[j] = np.int32((np.uint64(to_bits(value)) * _SCRAMBLE) >> np.uint64(53))
        # Places are found before any is added to: a load that follows a store to an unknown place may have to wait.
        for which in range(2):
            for j in range(size):
                value, edge = values[base + j], np.uint64(first_bins[np.uint64(cells[j]), which])
                edge += np.uint64(value > thresholds[edge])  # The first step has no branch to mispredict.
                while value > thresholds[edge]:
                    edge += np.uint64(1)
                found[which, j] = edge
        for j in range(size):
            outcome, miss, mark = np.int64(outcomes[base + j]), misses[j], marks[j]
            group = 0 if groups is None else groups[base + j]
            weight = 1.0 if weights is None else weights[base + j]
            cell = (group * n_cells + (cells[j] >> shift)) * (2 * width + MARK_SUMS)
            first, second = (group * n_bins + found[0, j]) * 2 * width, (group * n_bins + found[1, j]) * 2 * width
            add_powers(cell_sums, cell + 2 * width, 1.0, mark)
            at = outcome * width
            add_powers(cell_sums, cell + at, weight, miss)
            add_powers(bin_sums, first + at, weight, miss)
            add_powers(bin_sums, second + at, weight, miss)
            if weights is not None:
                add_powers(cell_sums, cell + at + 4, weight * weight, miss)
                add_powers(bin_sums, first + at + 4, weight * weight, miss)
                add_powers(bin_sums, second + at + 4, weight * weight, miss)
            if units is not None:
                unit, residual = units[base + j], weight * (2 * outcome - 1) * miss
                unit_sums[group, unit, found[0, j]] += residual
                unit_sums[group, unit, found[1, j]] += residual
                unit_sums[group, unit, n_bins] += weight


@kernel
def add_losses(
    correct: Array,
    brier: Array,
    nll: Array,
    labels: Array,
    weights: Array | None,
    groups: Array | None,
    scores: Array,
    classes: Array,
) -> None:
    """Add each row's losses into `scores[group]`, and its weight into `classes[group, label]`.

    The scores are the weighted sums of being right, Brier, finite NLL and having one; and the count of the rest.
    """
    right = squared = logs = possible = certain = ones = zeros = 0.0
    for i in range(labels.size):
        weight = 1.0 if weights is None else weights[i]
        is_finite = nll[i] < np.inf
        terms = (
            weight * np.int32(correct[i]),
            weight * brier[i],
            weight * nll[i] if is_finite else 0.0,
            weight if is_finite else 0.0,
            0.0 if is_finite else 1.0,
        )
        if groups is None:
            right, squared, logs = right + terms[0], squared + terms[1], logs + terms[2]
            possible, certain = possible + terms[3], certain + terms[4]
            ones, zeros = ones + (weight if labels[i] == 1 else 0.0), zeros + (weight if labels[i] == 0 else 0.0)
        else:
            for k in range(5):
                scores[groups[i], k] += terms[k]
            classes[groups[i], labels[i]] += weight
    if groups is None:
        for k, term in enumerate((right, squared, logs, possible, certain)):
            scores[0, k] += term
        if classes.shape[1] == 2:  # Adding row by row into so few places would stall.
            classes[0, 0] += zeros
            classes[0, 1] += ones
        else:
            for i in range(labels.size):
                classes[0, np.uint64(labels[i])] += 1.0 if weights is None else weights[i]
