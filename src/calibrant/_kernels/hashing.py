"""Hashes of rows. Saved calibrators hold sums of `hash_rows`, so that one must never change."""

from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import LANES, as_lanes, load, total
from calibrant._kernels.simd import to_bits


@step
def stirred(key: Any, score: Any) -> Any:
    key = (key * np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(np.uint32(to_bits(np.float32(score))))
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return key ^ (key >> np.uint64(27))


@kernel
def hash_rows(scores: Array, labels: Array, columns: Array, out: Array) -> None:
    """Of the label, the score in the row's one of `columns` if there are several, and the first score."""
    for i in range(out.size):
        key = np.uint64(labels[i])
        if scores.shape[1] > 1:
            key = stirred(key, scores[i, np.uint64(columns[i])])
        out[i] = stirred(key, scores[i, 0])


@kernel
def number_rows(words: Array, factors: Array, slots: Array, firsts: Array, numbers: Array) -> int:
    """Number the distinct rows of int32 `words` as they come, and note where each first is. Returns their count.

    Gives up, with -1, when `firsts` is full. `slots` is a hash table of -1s: a power of two, larger than `firsts`.
    `factors` are odd and arbitrary, one for each column.
    """
    n, width = words.shape
    count = 0
    for i in range(n):
        mixed = as_lanes(0, np.int32)
        for k in range(0, width, LANES):
            mixed += load(words, (i, k), width - k) * load(factors, (k,), width - k)
        slot = (np.int64(total(mixed)) * 0x2545F4914F6CDD1D >> 40) & (slots.size - 1)
        while slots[slot] >= 0 and _differ(words, i, firsts[slots[slot]]):
            slot = (slot + 1) & (slots.size - 1)
        if slots[slot] < 0:
            if count == firsts.size:
                return -1
            slots[slot], firsts[count] = count, i
            count += 1
        numbers[i] = slots[slot]
    return count


@step
def _differ(words: Array, i: int, j: int) -> bool:
    width, same = words.shape[1], as_lanes(0, np.int32)
    for k in range(0, width, LANES):
        same += load(words, (i, k), width - k) == load(words, (j, k), width - k)
    return bool(total(same) < -(-width // LANES) * LANES)
