"""Sums and sketches of each group's hashes. Monitors' states hold them, so they must never change."""

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.hashing import stirred
from calibrant._kernels.jit import kernel


@kernel
def add_prints(
    values: Array, outcomes: Array, weights: Array | None, groups: Array, sums: Array, least: Array, counts: Array
) -> None:
    """Into `sums[group]`, the hashes of whole rows and of their values, at single precision.

    `least[group]` keeps the least distinct hashes of values in order, with their `counts`. It starts at the greatest.
    """
    last = least.shape[1] - 1
    for i in range(values.size):
        group = groups[i]
        key = stirred(stirred(np.uint64(1), values[i] + 0.0), 0.0)
        row = key ^ np.uint64(outcomes[i])
        sums[group, 0] += stirred(row, 1.0) if weights is None else stirred(row, weights[i])
        sums[group, 1] += key
        if key > least[group, last]:
            continue
        place = np.searchsorted(least[group], key)
        if least[group, place] != key:
            for k in range(last, place, -1):
                least[group, k], counts[group, k] = least[group, k - 1], counts[group, k - 1]
            least[group, place], counts[group, place] = key, 0
        counts[group, place] += 1
