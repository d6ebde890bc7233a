"""The loop behind the smooth squared error of two models."""

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel


@kernel
def add_hat_products(values: Array, residuals: Array, table: Array) -> None:
    """Add the products of each row's eight terms into the upper triangle of `table[knot, knot]`.

    `values` and `residuals` are `[model, row]`. Each model's value lies under two hats, that of its knot and the next.
    The terms are those four hats' heights times their model's residual, and then the heights alone.
    """
    steps, terms = len(table), np.empty(8)
    for row in range(values.shape[1]):
        a, b = values[0, row] * steps, values[1, row] * steps
        i, j = min(int(a), steps - 1), min(int(b), steps - 1)
        terms[4], terms[5], terms[6], terms[7] = 1 - (a - i), a - i, 1 - (b - j), b - j
        for k in range(4):
            terms[k] = terms[4 + k] * residuals[k >> 1, row]
        for k in range(8):
            for m in range(k, 8):
                table[np.uint64(i), np.uint64(j), k, m] += terms[k] * terms[m]
