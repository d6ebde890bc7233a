"""A test of calibration that reverses the signs of whole clusters' residuals."""

import math
from collections.abc import Sequence

import numpy as np

from calibrant.inference.clusters import ClusterSums
from calibrant.inference.noise import LEAST_P_VALUE, simulated_p_value
from calibrant.kernels.jit import Array
from calibrant.kernels.pool import blocks

_FLIPS = 1_999
_MOST_UNITS = 256  # More are merged, which costs no power to speak of.
_TAIL = 50  # The largest draws, whose decay is carried on beyond the last.


def random_signs(rng: np.random.Generator, n_units: int) -> Array:
    """`[unit, flip]`. Any number of tests may share them."""
    return rng.integers(0, 2, (min(n_units, _MOST_UNITS), _FLIPS), dtype=np.int8) * 2.0 - 1


def flip_test(parts: Sequence[ClusterSums], signs: Array) -> float:
    """The chance of so large a summed |residual| if each unit's residuals were as likely with their signs reversed.

    The parts, such as classes, have the same units.
    """
    observed, simulated = 0.0, np.zeros(signs.shape[1])
    for part in parts:
        residuals, merged = part.residuals, part.residuals[: len(signs)].copy()
        for start in range(len(signs), len(residuals), len(signs)):
            others = residuals[start : start + len(signs)]
            merged[: len(others)] += others
        observed += float(np.abs(part.totals.residual).sum())
        by_bin = merged.T[part.totals.rows > 0] * math.sqrt(part.inflation)
        for bins in blocks(0, len(by_bin), signs.shape[1]):
            simulated += np.abs(by_bin[bins] @ signs[: len(merged)]).sum(axis=0)
    p_value = simulated_p_value(observed, simulated)
    return p_value if p_value > 1 / len(simulated) else min(p_value, _far_tail(observed, simulated))


def _far_tail(observed: float, simulated: Array) -> float:
    """An exponential tail. The true one falls faster, so this errs high, and many groups need no more flips."""
    start = np.partition(simulated, -_TAIL - 1)[-_TAIL - 1]
    excess = simulated[simulated > start * (1 + 1e-9)] - start
    if len(excess) < _TAIL // 5:
        return 1.0
    return max(len(excess) / len(simulated) * math.exp((start - observed) / excess.mean()), LEAST_P_VALUE)
