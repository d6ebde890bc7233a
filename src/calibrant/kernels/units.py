"""Sum rows by their cluster and bin."""

import numpy as np

from calibrant.kernels.jit import Array, kernel
from calibrant.kernels.tally import bin_of


@kernel
def add_by_unit(values: Array, thresholds: Array, terms: Array, units: Array, out: Array) -> None:
    """Add each row's term into `out[unit, bin]`."""
    for i in range(values.size):
        out[np.uint64(units[i]), np.uint64(bin_of(values[i], thresholds))] += terms[i]
