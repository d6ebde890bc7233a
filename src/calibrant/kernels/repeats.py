"""Find the rows of a table of words that repeat an earlier one."""

import numpy as np

from calibrant.kernels.jit import Array, kernel, step
from calibrant.kernels.lanes import LANES, as_lanes, load, total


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
