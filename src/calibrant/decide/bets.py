"""Evidence that an error rate is under a limit, as the wealth of a bettor. docs/abstention.md has the argument.

An accepted right answer gains limit / (1 - limit) times the stake, and a wrong one loses the stake. The bet is
fair when the error rate is at the limit, so if it is above, wealth reaches 1 / delta with chance at most delta.
"""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.kernels.jit import Array

_TOP_STAKE = 0.999
_LOG_RANGE = 600  # Beyond this, a wealth has long since passed or failed, and would overflow.


def gains(right: Array, wrong: Array, limit: float) -> Array:
    """What a unit stake returns on a row, or on a cluster with these shares of right and wrong answers."""
    return np.asarray(right * (limit / (1 - limit)) - wrong)


@dataclass(frozen=True, eq=False)
class Bettor:
    """A wealth of 1, divided among stakes that are chosen before any score or label is seen."""

    stakes: Array
    shares: Array

    @classmethod
    def suited_to(cls, n: float, limit: float, delta: float, clustered: bool) -> "Bettor":
        """The stakes that grow fastest where n, n / 2, n / 4, ... accepted units only just suffice."""
        all_in = -math.log(delta) * (1 - limit) / limit  # With fewer units than this, stake everything.
        halvings = np.arange(math.ceil(math.log2(max(n / all_in, 1))) + 1)
        z = np.sqrt(2 * np.minimum(all_in * 2.0**halvings / n, 1))
        # Wide coverage is worth most. But clusters vary less than rows, by an unknown factor, and suit any stake.
        shares = (1.0 if clustered else 0.5) ** halvings
        return cls(np.minimum(z - z**2 / 6, _TOP_STAKE), shares / shares.sum())

    def growth(self, unit_gains: Array) -> Array:
        """[unit, stake]: the log of the factor by which each unit multiplies each stake's wealth."""
        return np.asarray(np.log1p(self.stakes[:, None] * unit_gains).T)  # Laid out for long loops.

    def evidence(self, total_growth: Array) -> Array:
        """The log of the whole wealth, from growth summed over units."""
        return np.asarray(np.log(np.exp(total_growth.clip(-_LOG_RANGE, _LOG_RANGE)) @ self.shares))
