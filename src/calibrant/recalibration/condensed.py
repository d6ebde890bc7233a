"""Any number of rows with one score each, as a few thousand weighted ones on which a logistic fit is the same."""

from dataclasses import dataclass

import numpy as np

from calibrant._base.types import Array
from calibrant.data.predictions import Predictions, measured_scores
from calibrant.recalibration.maps import as_logits

_SHIFT = 15  # Of a float32's bits, which leaves 256 cells for each doubling of the log-odds.
_CELLS = 1 << (32 - _SHIFT)
_LARGEST = 1e38


@dataclass
class Condensed:
    """`sums[power, 2 * cell + outcome]`: the weighted sums of each log-odds' rise from its cell's start. They add.

    `reach` has the largest finite log-odds below 0 and above it, in size.
    """

    sums: Array
    reach: Array

    @classmethod
    def of(cls, rows: Predictions) -> "Condensed":
        """The rows have one score each."""
        odds, weights = np.asarray(as_logits(measured_scores(rows), rows.kind), np.float64), rows.weights
        is_finite = np.abs(odds) < _LARGEST
        reach = np.array([-odds.min(where=is_finite, initial=np.inf), odds.max(where=is_finite, initial=-np.inf)])
        with np.errstate(over="ignore", invalid="ignore"):
            cells = odds.astype(np.float32).view(np.uint32) >> _SHIFT
            rises = np.where(is_finite, odds - _starts(cells), 0.0)
        places, terms = 2 * cells.astype(np.intp) + rows.pairs.outcomes, rises if weights is None else rises * weights
        return cls(np.array([np.bincount(places, own, 2 * _CELLS) for own in (weights, terms, terms * rises)]), reach)

    def __iadd__(self, other: "Condensed") -> "Condensed":
        self.sums += other.sums
        self.reach = np.maximum(self.reach, other.reach)
        return self

    def rows(self, worth: float) -> Predictions:
        """Two for each cell and outcome, with its weight, mean and variance. They are `worth` so many rows."""
        places = np.flatnonzero(self.sums[0])
        weight, mean, square = self.sums[:, places]
        mean, starts = mean / weight, _starts((places // 2).astype(np.uint32))
        deviation = np.sqrt((square / weight - mean**2).clip(min=0))
        odds = starts + mean + np.array([[-1], [1]]) * deviation
        odds = np.where(np.abs(starts) < _LARGEST, odds.clip(-self.reach[0], self.reach[1]), starts).ravel()
        outcomes, weights = np.tile(places % 2, 2), np.tile(weight, 2) / 2
        if np.isfinite(self.reach).all():  # The map is cut at the very largest, so it is there with all but no weight.
            ends = self.reach * [-1, 1]
            nearest = [np.abs(odds - end).argmin() for end in ends]
            odds, outcomes = np.append(odds, ends), np.append(outcomes, outcomes[nearest])
            weights = np.append(weights, weights[nearest] * 1e-15)
        rows = Predictions(outcomes, logits=odds, sample_weight=weights / weights.max())
        rows.design.worth = worth
        return rows


def _starts(cells: Array) -> Array:
    return (cells << _SHIFT).view(np.float32).astype(np.float64)
