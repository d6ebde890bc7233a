"""Adaptive conformal scores, and the sets that they give, without sorting a row.

Saved sets depend on `_draw`, so that one must never change.
"""

from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.simd import to_bits

_ONE = 1023 << 52
_OCTAVES = 32
_ROUNDING = 1e-9


@step
def _draw(p: Array, i: int, seed: Any) -> Any:
    """A uniform number that depends on a row's probabilities alone, to about six digits of each."""
    key = np.uint64(seed)
    for k in range(p.shape[1]):
        key += np.uint64(np.uint32((to_bits(p[i, k]) + (1 << 31)) >> 32)) * np.uint64(np.uint32(k * k * 0x9E3779B1 + 1))
    for factor in (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB), np.uint64(0x9E3779B97F4A7C15)):
        key = (key ^ (key >> np.uint64(30))) * factor
    return np.float64(key >> np.uint64(11)) / 2.0**53


@step
def _score(p: Array, i: int, own: float, u: float, penalty: float, free_ranks: int) -> Any:
    mass, rank = 0.0, 1
    for k in range(p.shape[1]):
        mass += p[i, k] if p[i, k] > own else 0.0
        rank += p[i, k] > own
    return mass + u * own + penalty * max(rank - free_ranks, 0)


@kernel
def adaptive_scores(p: Array, labels: Array, seed: int, penalty: float, free_ranks: int, out: Array) -> None:
    """Of each row's label: the mass above it, a random part of its own, and the penalty on its rank."""
    for i in range(len(p)):
        out[i] = _score(p, i, p[i, labels[i]], _draw(p, i, seed), penalty, free_ranks)


@kernel
def adaptive_sets(
    p: Array, limits: Array, extremes: Array, seed: int, penalty: float, free_ranks: int, out: Array
) -> None:
    """Whether each score is at most its limit. `extremes` has each row's least and greatest limit.

    A histogram of a row's logarithms bounds every score, and settles all but a few classes. Those are scored exactly.
    """
    n, classes = p.shape
    shift = 52
    while classes >> (52 - shift) >= 128:
        shift -= 1
    last = _OCTAVES << (52 - shift)
    buckets, counts, bounds = np.empty(classes, np.uint32), np.empty(last + 1), np.empty(last + 2)
    for i in range(n):
        for b in range(last + 1):
            counts[b] = bounds[b + 1] = 0.0
        for k in range(classes):
            buckets[k] = min(max(_ONE - to_bits(p[i, k]), 0) >> shift, last)
        for k in range(classes):
            bounds[buckets[k] + np.uint32(1)] += p[i, k]
            if penalty:
                counts[buckets[k]] += 1.0
        mass = rank = bounds[0] = 0.0
        first = final = 0  # The buckets that hold a limit run from the first to the final.
        for b in range(last + 1):
            mass += bounds[b + 1]
            rank += counts[b]
            bounds[b + 1] = high = mass + penalty * max(rank - free_ranks, 0.0)
            first += high + _ROUNDING < extremes[i, 0]
            final += high - _ROUNDING <= extremes[i, 1]
        u, scored, score = _draw(p, i, seed), -1.0, 0.0
        for k in range(classes):
            out[i, k] = buckets[k] < first
        for k in range(classes):
            if np.uint32(buckets[k] - first) <= np.uint32(final - first):
                low, high = bounds[buckets[k]], bounds[buckets[k] + 1]
                if low - _ROUNDING <= limits[i, k] <= high + _ROUNDING:
                    if p[i, k] != scored:
                        scored, score = p[i, k], _score(p, i, p[i, k], u, penalty, free_ranks)
                    high = score
                out[i, k] = high <= limits[i, k]
