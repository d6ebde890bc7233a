"""Clusters that arrive in batches, dealt into a fixed number of units whatever the order of the rows."""

import numpy as np

from calibrant.bins.numbering import numbered
from calibrant.bins.totals import ratio
from calibrant.inference.clusters import MOST_UNITS
from calibrant.kernels.jit import Array


def _scrambled(bits: Array) -> Array:
    """SplitMix64's output function: a one-to-one map of 64 bits that leaves no pattern."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def keys_of(cluster: Array) -> Array:
    """A 64-bit hash of each row's cluster, the same in every process. 7, 7.0 and "7" are one cluster."""
    if cluster.dtype.kind in "iu":
        return _scrambled(cluster.astype(np.uint64))
    names, places = numbered(cluster, "cluster")
    text = np.array([str(int(n)) if isinstance(n, float) and n.is_integer() else str(n) for n in names.tolist()])
    keys = np.zeros(len(text), np.uint64)
    for letters in text.view(np.uint32).reshape(len(text), -1).T:
        keys = np.where(letters, _scrambled(keys ^ letters), keys)
    digits = np.strings.lstrip(text, "-")
    maybe = np.flatnonzero(np.strings.isdecimal(digits) & (np.strings.str_len(text) <= 20))
    for k, name in zip(maybe, text[maybe].tolist(), strict=True):
        if not name.startswith("--") and str(number := int(name)) == name:
            keys[k] = number % 2**64
    return np.asarray(_scrambled(keys)[places])


def united(keys: Array | None, others: Array | None) -> Array | None:
    """The distinct keys in order, while each can have a unit of its own. After that, None."""
    if keys is None or others is None or len(np.unique(others[: 8 * MOST_UNITS])) > MOST_UNITS:
        return None
    if len(keys) and (keys.take(np.searchsorted(keys, others), mode="clip") == others).all():
        return keys
    both = np.union1d(keys, others)
    return both if len(both) <= MOST_UNITS else None


def units_of(keys: Array, known: Array | None) -> Array:
    return (keys % np.uint64(MOST_UNITS)).astype(np.int64) if known is None else np.searchsorted(known, keys)


def add_to_sketch(sketch: Array, keys: Array, groups: Array | None) -> None:
    """Keep the largest key, as a fraction, of those that are dealt to each unit."""
    places = units_of(keys, None) + (0 if groups is None else groups * MOST_UNITS)
    np.maximum.at(sketch.reshape(-1), places, keys * 2.0**-64)


def sketched_count(sketch: Array) -> int:
    """The likeliest number of distinct keys. Its standard error is 1 / sqrt(units), about 3%."""
    return round(float(ratio(np.array(MOST_UNITS * np.count_nonzero(sketch)), (1 - sketch).sum())))
