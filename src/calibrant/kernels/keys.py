"""A 64-bit hash of each row. Saved calibrators hold sums of these, so it must never change."""

from typing import Any

import numpy as np

from calibrant.kernels.jit import Array, kernel, step
from calibrant.kernels.simd import to_bits


@step
def _stirred(key: Any, score: Any) -> Any:
    key = (key * np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(np.uint32(to_bits(np.float32(score))))
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return key ^ (key >> np.uint64(27))


@kernel
def hash_rows(scores: Array, labels: Array, columns: Array, out: Array) -> None:
    """Of the label, the score in the row's one of `columns` if there are several, and the first score."""
    for i in range(out.size):
        key = np.uint64(labels[i])
        if scores.shape[1] > 1:
            key = _stirred(key, scores[i, np.uint64(columns[i])])
        out[i] = _stirred(key, scores[i, 0])
