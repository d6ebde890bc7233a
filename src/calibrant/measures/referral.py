"""What follows from acting on every row whose risk reaches a threshold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.measures.condensed import moments_between
from calibrant.predictions.pairs import Levels
from calibrant.predictions.scores import rounded


@dataclass(frozen=True)
class Referral:
    """Referring each row whose risk is at least `threshold`. A ratio with nothing below the line is None.

    Attributes:
        referred: The share of rows that are referred.
        net_benefit: True positives less false ones at the threshold's odds, per row.
        net_benefit_of_all: The same for referring everyone. Referring no one gives 0.
    """

    threshold: float
    referred: float
    sensitivity: float | None
    specificity: float | None
    ppv: float | None
    npv: float | None
    net_benefit: float
    net_benefit_of_all: float


class Confusion(NamedTuple):
    """Shares of all rows, at each of the rising thresholds."""

    thresholds: Array
    true_positive: Array
    false_positive: Array
    true_negative: Array
    false_negative: Array

    @property
    def net_benefit(self) -> Array:
        return np.asarray(self.true_positive - self.false_positive * self.thresholds / (1 - self.thresholds))

    @property
    def net_benefit_of_all(self) -> Array:
        return np.asarray((self.true_positive + self.false_negative - self.thresholds) / (1 - self.thresholds))

    def table(self, thresholds: Array) -> tuple[Referral, ...]:
        """The rows for some of the thresholds."""
        columns = np.column_stack([*self, self.net_benefit, self.net_benefit_of_all])
        return tuple(
            Referral(t, tp + fp, _share(tp, fn), _share(tn, fp), _share(tp, fp), _share(tn, fn), ours, everyone)
            for t, tp, fp, tn, fn, ours, everyone in columns[np.searchsorted(self.thresholds, thresholds)].tolist()
        )


def confusion(levels: Levels, thresholds: Array, precision: int) -> Confusion:
    """Thresholds are rounded as the values were, so that a risk of 0.7 in float32 reaches 0.7."""
    cuts = np.searchsorted(levels.values, rounded(thresholds, precision))
    weights = moments_between(levels, np.concatenate([[0], cuts, [len(levels.values)]]))[:, 0]
    shares = weights / weights.sum()
    below, above = np.cumsum(shares, axis=1)[:, :-1], np.cumsum(shares[:, ::-1], axis=1)[:, -2::-1]
    return Confusion(thresholds, above[1], above[0], below[0], below[1])


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest else None
