"""Draw labels from a model's own probabilities."""

import numpy as np

from calibrant.kernels.jit import Array, kernel, step
from calibrant.kernels.simd import like
from calibrant.kernels.tally import bin_of

_STEPS = 2**31 - 1  # Uniform draws are whole numbers up to this.
_BOTH_HALVES, _GOLDEN = np.uint64(_STEPS << 32 | _STEPS), np.uint64(0x9E3779B97F4A7C15)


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
