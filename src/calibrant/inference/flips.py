"""A test of calibration that reverses the signs of whole clusters' residuals."""

import math
from collections.abc import Sequence

import numpy as np

from calibrant.inference.clusters import ClusterSums
from calibrant.inference.noise import LEAST_P_VALUE, simulated_p_value
from calibrant.kernels.jit import Array
from calibrant.kernels.pool import blocks

FLIPS = 1_999
_MOST_UNITS = 256  # More are merged, which costs no power to speak of.
_TAIL = 50  # The largest draws, whose decay is carried on beyond the last.


def random_signs(rng: np.random.Generator, n_units: int, flips: int = FLIPS) -> Array:
    """`[flip, unit]`. Any number of tests may share them."""
    return rng.integers(0, 2, (flips, min(n_units, _MOST_UNITS)), dtype=np.int8) * 2.0 - 1


def flip_test(parts: Sequence[ClusterSums], signs: Array) -> float:
    """The chance of so large a summed |residual| if each unit's residuals were as likely with their signs reversed.

    The parts, such as classes, have the same units.
    """
    observed, simulated, most = 0.0, np.zeros(len(signs)), signs.shape[1]
    for part in parts:
        residuals, merged = part.residuals, part.residuals[:most].copy()
        for start in range(most, len(residuals), most):
            others = residuals[start : start + most]
            merged[: len(others)] += others
        observed += float(np.abs(part.totals.residual).sum())
        by_bin = merged.T[part.totals.rows > 0] * math.sqrt(part.inflation)
        for bins in blocks(0, len(by_bin), len(signs)):
            simulated += np.abs(by_bin[bins] @ signs[:, : len(merged)].T).sum(axis=0)
    return extended_p_value(observed, simulated)


def extended_p_value(observed: float, simulated: Array) -> float:
    """Beyond the last draw, an exponential tail. The true one falls faster, so many groups need no more flips."""
    p_value, start = simulated_p_value(observed, simulated), np.partition(simulated, -_TAIL - 1)[-_TAIL - 1]
    excess = simulated[simulated > start * (1 + 1e-9)] - start
    if p_value > 1 / len(simulated) or len(excess) < _TAIL // 5:
        return p_value
    return min(p_value, max(len(excess) / len(simulated) * math.exp((start - observed) / excess.mean()), LEAST_P_VALUE))
