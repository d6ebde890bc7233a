"""An e-process against "every period's ECE is within its limit". docs/monitor.md has the formulas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibrant._base.types import Array
from calibrant.stats.intervals import GapSum
from calibrant.stats.totals import BinTotals, ratio

_STAKES = 0.8 / 2.0 ** np.arange(8)
_CHARGES = -np.log1p(-_STAKES) - _STAKES
_SHARES = np.log(np.array([1, 1, 1, 1, 4]) / 8 / len(_STAKES))[:, None]  # Of four fixed signs, and the learnt ones.
_DISCOUNT = 0.8
_PATIENCE = 20  # Half of the chance of a false alarm is spent on changes within this many periods.
_SIDES = np.array([-1.0, 1.0])  # The sign of the residual, for each outcome.

Piece = tuple[BinTotals, Array | None]  # Rows that came together, and the products of their clusters' sums.


@dataclass(frozen=True, eq=False)
class Series:
    """Periods in order.

    Attributes:
        totals: With the period as the leading axis.
        heaviest: The weight of each period's heaviest row or cluster.
        clustered: The pieces of those periods that have clusters, by their place.
    """

    totals: BinTotals
    heaviest: Array
    clustered: Mapping[int, Sequence[Piece]]

    def log_evidence(self, allowed: Array) -> Array:
        """After each period. `allowed[period, outcome]` is the error that a row of weight 1 may bring."""
        learnt = self._recent_signs()
        gains = self._gains(np.vstack([np.zeros_like(learnt[:1]), learnt[:-1]]), allowed)
        reached, start = gains.cumsum(axis=0), np.arange(len(gains))[:, None, None] + _PATIENCE
        entered = np.logaddexp.accumulate(np.log(_PATIENCE / start / (start + 1)) - (reached - gains), axis=0)
        return _mixed(reached + entered)

    def onset(self, allowed: Array, alarm: int) -> int:
        """The period from which the evidence up to the alarm is strongest, on signs that are chosen in hindsight."""
        signs = np.broadcast_to(self._recent_signs()[alarm], self.totals.residual.shape)
        return alarm - int(_mixed(self._gains(signs, allowed)[alarm::-1].cumsum(axis=0)).argmax())

    def _recent_signs(self) -> Array:
        """The softened sign of each bin's gap, from each period and those before it."""
        sums = self.totals.sums[..., :4].copy()
        sums[..., :3] *= ratio(self.totals.rows.sum(axis=-1), self.totals.total)[:, None, None, None]
        for k in range(1, len(sums)):
            sums[k] += _DISCOUNT * sums[k - 1]
        # Discounted sums are as steady as those of this many times the rows.
        sums *= ((1 + _DISCOUNT) / (1 + _DISCOUNT ** np.arange(1, len(sums) + 1)))[:, None, None, None]
        angles = GapSum.of(BinTotals(self.totals.edges, sums)).angle
        return np.asarray(np.sin((2 * angles).clip(-np.pi / 2, np.pi / 2)))

    def _gains(self, learnt: Array, allowed: Array) -> Array:
        """The log of each bet's e-value, as `[period, signs, stake]`, by Fan's inequality."""
        totals = self.totals
        tilt = np.sign(totals.edges[:-1] + totals.edges[1:] - 1)
        signs = np.stack(np.broadcast_arrays(1.0, -1.0, tilt, -tilt, learnt), axis=1)
        allowance = (totals.by_outcome()[1].sum(axis=-2) * allowed).sum(axis=-1, keepdims=True)
        excess = np.einsum("tsb,tb->ts", signs, totals.residual) - allowance
        squares = _row_squares(totals, signs, allowed)
        for k, pieces in self.clustered.items():
            # Pieces may share clusters, so their roots are added, which Minkowski's inequality makes safe.
            bets = np.hstack([signs[k], np.tile(-allowed[k], (len(_SHARES), 1))])
            each = [
                _row_squares(own, signs[k], allowed[k]) if products is None else ((bets @ products) * bets).sum(axis=1)
                for own, products in pieces
            ]
            squares[k] = np.sqrt(np.maximum(each, 0)).sum(axis=0) ** 2
        worst = (self.heaviest * (1 + allowed.max(axis=-1)))[:, None]
        return np.asarray((excess / worst)[..., None] * _STAKES - (squares / worst**2)[..., None] * _CHARGES)


def _row_squares(totals: BinTotals, signs: Array, allowed: Array) -> Array:
    """The sum over rows of (weight * (sign * residual - allowed))^2, for each set of signs."""
    weight, miss, square = totals.miss_moments(of_squared_weights=True)
    allowed = allowed[..., None, :]
    cross = (miss * _SIDES * allowed).sum(axis=-1)[..., None, :]
    varying = (signs * (signs * square.sum(axis=-1)[..., None, :] - 2 * cross)).sum(axis=-1)
    return np.asarray(varying + (weight * allowed**2).sum(axis=(-2, -1))[..., None])


def _mixed(logs: Array) -> Array:
    return np.asarray(np.logaddexp.reduce((logs + _SHARES).reshape(len(logs), -1), axis=1))
