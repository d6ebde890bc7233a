"""Quantiles of the normal and Student laws. Importing SciPy's takes longer than a report."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from calibrant.kernels.jit import Array

_AS_NORMAL = 1e8  # Degrees of freedom.
_REACH = 9.0  # A normal density falls by 1e-17 over this distance.


def normal_quantile(upper_tail: float) -> float:
    return -NormalDist().inv_cdf(upper_tail)


def student_quantile(upper_tail: float, degrees: float) -> float:
    """For a tail under a half, by Newton's method on w = sqrt(d ln(1 + t^2 / d)), whose law is nearly normal."""
    w = normal_quantile(upper_tail)
    if degrees > _AS_NORMAL or not w:
        return w
    scale = math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)) / (degrees * math.sqrt(math.pi))
    offsets, weights = _quadrature()
    w, step = w * (8 * degrees + 3) / (8 * degrees + 1), math.inf
    while abs(step) > 1e-5:
        squares = (w + offsets) ** 2
        density = np.exp(squares / -2) * np.sqrt(squares / -np.expm1(squares / -degrees))
        tail = float(density @ weights)
        step = math.log(scale * tail / upper_tail) * tail / float(density[0])
        w = max(w + step, w / 2)
    return math.sqrt(degrees * math.expm1(min(w * w / degrees, 700)))


@cache
def _quadrature() -> tuple[Array, Array]:
    """Gauss and Legendre's rule from 0 to the reach, after a first point at 0 that has no weight."""
    nodes, weights = np.polynomial.legendre.leggauss(40)
    return np.append(0, (nodes + 1) * _REACH / 2), np.append(0, weights * _REACH / 2)
