"""Sums over the cells of many two-way tables at once."""

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel
from calibrant._kernels.lanes import load, store

N_SUMS = 8
_BLOCK = 512  # Rows whose terms stay in the nearest cache while every table takes them.


@kernel
def add_to_cells(
    codes: Array, tables: Array, keys: Array, lookup: Array, weights: Array, residuals: Array, out: Array
) -> None:
    """Add each row's terms to one cell of `out[cell, sum]` in each table.

    `codes` are `[column, row]`, and a table is (column, column, the second's levels, its first cell). The terms are
    1, the residual, and `lookup[key]`, times these powers of the weight: 0, 1, 1, 1, 2, 2, 3 and 4.
    """
    terms = np.empty((_BLOCK, N_SUMS), np.float32)
    for start in range(0, keys.size, _BLOCK):
        size = min(_BLOCK, keys.size - start)
        for i in range(size):
            w, key = weights[start + i], keys[start + i]
            terms[i, 0], terms[i, 1] = w > 0, w * residuals[start + i]
            terms[i, 2], terms[i, 3] = w * lookup[key, 0], w * lookup[key, 1]
            terms[i, 4], terms[i, 5] = w * w * lookup[key, 2], w * w * lookup[key, 3]
            terms[i, 6], terms[i, 7] = w * w * w * lookup[key, 4], w * w * w * w * lookup[key, 5]
        for t in range(len(tables)):
            first, second = codes[tables[t, 0], start:], codes[tables[t, 1], start:]
            width, cells = tables[t, 2], out[tables[t, 3] :]
            for i in range(size):
                at = np.int64(first[i]) * width + np.int64(second[i]), 0
                store(cells, at, N_SUMS, load(cells, at, N_SUMS) + load(terms, (i, 0), N_SUMS))


@kernel
def add_to_units(codes: Array, tables: Array, units: Array, terms: Array, out: Array) -> None:
    """Add each row's two `terms` to `out[cell, unit]`, in each table."""
    for t in range(len(tables)):
        first, second, width, origin = codes[tables[t, 0]], codes[tables[t, 1]], tables[t, 2], tables[t, 3]
        for i in range(units.size):
            cell = np.uint64(origin + first[i] * width + second[i])
            out[cell, units[i], 0] += terms[i, 0]
            out[cell, units[i], 1] += terms[i, 1]
