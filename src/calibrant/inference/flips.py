"""A test of calibration that reverses the signs of whole clusters' residuals."""

import math

import numpy as np

from calibrant.inference.clusters import ClusterSums
from calibrant.inference.noise import LEAST_P_VALUE, simulated_p_value
from calibrant.kernels.jit import Array
from calibrant.kernels.pool import blocks

FLIPS = 1_999
_MOST_UNITS = 200  # More are merged, which costs no power to speak of.
_TAIL = 50  # The largest draws, whose decay is carried on beyond the last.


def random_signs(rng: np.random.Generator, n_units: int, flips: int = FLIPS) -> Array:
    """`[flip, unit]`. Any number of tests may share them."""
    return rng.integers(0, 2, (flips, min(n_units, _MOST_UNITS)), dtype=np.int8) * 2.0 - 1


def flip_test(sums: ClusterSums, signs: Array) -> float:
    """The chance of so large a summed |residual| if each unit's residuals were as likely with their signs reversed.

    The sum runs over the bins, and over any leading axis such as classes.
    """
    is_filled, shares, most = sums.totals.rows > 0, sums.shares, signs.shape[1]
    totals, simulated = sums.totals.residual[is_filled], np.zeros(len(signs))
    stretch = np.broadcast_to(np.sqrt(sums.inflation)[..., None], is_filled.shape)[is_filled]
    places = np.nonzero(is_filled)
    for bins in blocks(0, len(totals), len(signs)):
        influence = np.moveaxis(sums.influence, 0, -1)[tuple(axis[bins] for axis in places)]
        residuals = (influence * (1 - shares) + np.outer(totals[bins], shares)) * stretch[bins, None]
        merged = residuals[:, :most]
        for start in range(most, len(shares), most):
            merged[:, : len(shares) - start] += residuals[:, start : start + most]
        flipped = merged @ signs[:, : len(shares)].T
        simulated += np.abs(flipped, out=flipped).sum(axis=0)
    return extended_p_value(float(np.abs(totals).sum()), simulated)


def extended_p_value(observed: float, simulated: Array) -> float:
    """Beyond the last draw, an exponential tail. The true one falls faster, so many groups need no more flips."""
    p_value, start = simulated_p_value(observed, simulated), np.partition(simulated, -_TAIL - 1)[-_TAIL - 1]
    excess = simulated[simulated > start * (1 + 1e-9)] - start
    if p_value > 1 / len(simulated) or len(excess) < _TAIL // 5:
        return p_value
    return min(p_value, max(len(excess) / len(simulated) * math.exp((start - observed) / excess.mean()), LEAST_P_VALUE))
