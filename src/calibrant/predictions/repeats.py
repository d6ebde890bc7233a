"""Text labels and group names repeat, so that work on each distinct one is enough."""

from functools import lru_cache

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.repeats import number_rows

_FEW_ROWS = 200
_MOST_DISTINCT = 1 << 17


def without_repeats(values: Array) -> tuple[Array, slice | Array]:
    """Fewer values, not always all different, and the index that gives the whole array back from them."""
    if values.dtype.kind not in "OU" or len(values) <= _FEW_ROWS or not values.itemsize:
        return values, slice(None)
    # An object array's bytes are addresses: the same object is found, and a mere equal counts as another.
    raw = np.frombuffer(values.tobytes(), np.int32) if values.dtype.kind == "O" else np.ascontiguousarray(values)
    words = read_only(raw.view(np.int32).reshape(len(values), -1))
    firsts, numbers = np.empty(min(len(values) // 4, _MOST_DISTINCT), np.int64), np.empty(len(values), np.int64)
    slots = np.full(2 << len(firsts).bit_length(), -1, np.int32)
    count = number_rows(words, _factors(words.shape[1]), slots, firsts, numbers)
    return (values, slice(None)) if count < 0 else (values[firsts[:count]], numbers)


def has_repeats(values: Array) -> bool:
    if values.dtype.kind in "biuf":
        ordered = np.sort(values)
        return bool((ordered[1:] == ordered[:-1]).any())
    return len(set(map(str, values.tolist()))) < len(values)


@lru_cache(maxsize=16)
def _factors(count: int) -> Array:
    return np.full(count, 0x5BD1E995, np.int32).cumprod(dtype=np.int32)
