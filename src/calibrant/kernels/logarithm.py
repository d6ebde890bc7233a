"""Logarithms of probabilities, in flat arrays."""

import numpy as np

from calibrant.kernels.jit import Array, kernel
from calibrant.kernels.lanes import LANES, as_lanes, larger, load, store, where
from calibrant.kernels.simd import log


@kernel
def log_of_mixture(values: Array, scale: float, shift: float, out: Array) -> None:
    """ln(scale * value + shift); -inf where that is not above 0."""
    for i in range(0, out.size, LANES):
        mixed = as_lanes(load(values, (i,), out.size - i), np.float64) * scale + shift
        store(out, (i,), out.size - i, log(larger(mixed, 0)))


@kernel
def log_odds(probabilities: Array, out: Array) -> None:
    for i in range(0, out.size, LANES):
        p = larger(as_lanes(load(probabilities, (i,), out.size - i), np.float64), 0)
        store(out, (i,), out.size - i, where(p < 1, log(p / (1 - p)), np.inf))
