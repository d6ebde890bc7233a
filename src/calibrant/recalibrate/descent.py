"""L-BFGS for a smooth function with one least point, and a curvature of about 1.

SciPy's takes longer to import than most fits take, and its own BLAS threads fight NumPy's between steps.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from calibrant.kernels.jit import Array

_MEMORY = 12
MOST_STEPS = 2_000


def descend(objective: Callable[[Array], tuple[float, Array]], start: Array, tolerance: float) -> tuple[Array, bool]:
    """The least point, and whether it was reached: the next step promises less than `tolerance`."""
    point, (value, gradient) = start, objective(start)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    for _ in range(MOST_STEPS):
        step, amounts = -gradient, []
        for moved, turned, curvature in reversed(history):
            amounts.append(np.vdot(moved, step) / curvature)
            step -= amounts[-1] * turned
        if history:
            step *= history[-1][2] / np.vdot(history[-1][1], history[-1][1])
        for (moved, turned, curvature), amount in zip(history, reversed(amounts), strict=True):
            step += (amount - np.vdot(turned, step) / curvature) * moved
        while True:
            promised = -float(np.vdot(gradient, step))
            if not promised > tolerance:
                return point, True
            new_value, new_gradient = objective(point + step)
            if new_value <= value - 1e-4 * promised:
                break
            step *= min(max(promised / (2 * (new_value - value + promised)), 0.05), 0.5)  # A parabola's least point.
        if (curvature := np.vdot(step, turned := new_gradient - gradient)) > 0:
            history.append((step, turned, curvature))
        point, value, gradient = point + step, new_value, new_gradient
    return point, False
