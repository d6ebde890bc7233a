"""Loops behind the tests of calibration: the law of binomial deviations, and labels drawn from a model."""

import math

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.bins import bin_of
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.simd import like

_NEGLIGIBLE = 1e-22

_STEPS = 2**31 - 1  # Uniform draws are whole numbers up to this.
_BOTH_HALVES, _GOLDEN = np.uint64(_STEPS << 32 | _STEPS), np.uint64(0x9E3779B97F4A7C15)


@kernel
def deviation_tails(
    laws: Array, limits: Array, tail: float, mass: Array, work: Array, band: Array, chances: Array
) -> None:
    """For each sample s, with X_m = Binomial(trials, rate) less its mean, and S the sum of round(|X_m| step).

    `laws[s, m]` holds trials, a rate below 1, the step, the least likely count, and how many counts are likely.
    `band[s, m]` gets X_m's quantiles at `tail` and 1 - `tail`. `chances[s]` gets the probability that S, with a
    blur of width `limits[s, 1]`, reaches `limits[s, 0]`. `mass` and `work[3]` are room for the counts and for S.
    """
    for s in range(laws.shape[0]):
        observed, blur = limits[s, 0], limits[s, 1]
        top = int(observed + 4 * blur)
        # work[now] is the law so far, which is negligible outside low to high; `beyond` is the chance of `top` or more.
        now, low, high, beyond = 0, 0, 1, 0.0
        work[now, 0] = 1.0
        for m in range(laws.shape[1]):
            trials, rate, first, counts = laws[s, m, 0], laws[s, m, 1], laws[s, m, 3], int(laws[s, m, 4])
            total, next_mass = 0.0, 1.0
            for j in range(counts):
                mass[j] = next_mass
                total += next_mass
                next_mass *= rate / (1 - rate) * (trials - first - j) / (first + j + 1)
            reached, widest = 0.0, 0
            for j in range(counts):
                deviation, chance = first + j - trials * rate, mass[j] / total
                if reached < tail:
                    band[s, m, 0] = deviation
                if reached < 1 - tail:
                    band[s, m, 1] = deviation
                reached += chance
                if chance > _NEGLIGIBLE:
                    cells = np.rint(abs(deviation) * laws[s, m, 2])
                    shift = int(cells) if cells < top else top
                    work[2, shift] += chance
                    widest = shift if shift > widest else widest
            end = high + widest if high + widest < top else top
            for k in range(np.uint64(low), np.uint64(end)):
                work[1 - now, k] = 0.0
            stop, spilled = high, 0.0
            for shift in range(widest + 1):
                while stop > low and stop + shift > top:
                    stop -= 1
                    spilled += work[now, stop]
                chance, work[2, shift] = work[2, shift], 0.0
                if chance > 0:
                    beyond += chance * spilled
                    for k in range(np.uint64(low), np.uint64(stop)):
                        work[1 - now, k + np.uint64(shift)] += chance * work[now, k]
            now, high = 1 - now, end
            while low < high and work[now, low] < _NEGLIGIBLE:
                low += 1
            while low < high and work[now, high - 1] < _NEGLIGIBLE:
                high -= 1
        if blur > 0:
            for cell in range(low, high):
                # The logistic curve is close enough to the normal one for a blur.
                reaches = 1 / (1 + math.exp(1.7 * (observed - cell) / blur))
                beyond += work[now, cell] * reaches * (reaches > 1e-3)
        chances[s] = beyond


@step
def _scramble(state: np.uint64) -> np.uint64:
    """The SplitMix64 output function."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def hash_rows(bits: Array, out: Array) -> None:
    """Mix each row's bits into `out`, so that rows can be ordered by content alone."""
    for i in range(bits.shape[0]):
        state = out[i]
        for k in range(bits.shape[1]):
            state = _scramble(state + np.uint64(bits[i, k]) + np.uint64(1))
        out[i] = state


@kernel
def draw_labels(
    probs: Array,
    weights: Array,
    streams: Array,
    inner_edges: Array,
    cells: Array,
    pairs: Array,
    uniform: Array,
    hits: Array,
) -> None:
    """Draw one label per row and replicate, and add the row's weight to `hits[cells[class, bin], replicate]`.

    `streams` seeds each row. `uniform` is room for an int32 per replicate, and `pairs` is the same room as uint64.
    """
    for i in range(probs.shape[0]):
        state = _scramble(streams[i])
        for r in range(pairs.size):
            pairs[r] = _scramble(state + np.uint64(r) * _GOLDEN) & _BOTH_HALVES
        total = reached = 0.0
        for k in range(probs.shape[1]):
            total += probs[i, k]
        weight, low = weights[i], np.int32(-1)
        for k in range(probs.shape[1]):
            reached += probs[i, k]
            high = np.int32(reached / total * (_STEPS + 1) - 1 if reached < total else _STEPS)
            if high > low:
                cell = np.uint64(cells[k, bin_of(probs[i, k], inner_edges)])
                for r in range(uniform.size):
                    hits[cell, r] += weight if (uniform[r] > low) & (uniform[r] <= high) else like(0, weight)
                low = high


@kernel
def total_variations(rows: Array, columns: Array, row_owners: Array, column_owners: Array, out: Array) -> None:
    """Half the summed |difference| of each `rows[i]` and `columns[:, j]`; infinite where they have one owner."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = np.inf if row_owners[i] == column_owners[j] else 0
        for k in range(rows.shape[1]):
            value, half = rows[i, k], like(0.5, rows[i, k])
            for j in range(out.shape[1]):
                out[i, j] += half * abs(value - columns[k, j])
