"""The parts of a report that follow from each row's losses and from the rows' order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from calibrant.bins import BinTotals
from calibrant.kernels.jit import Array
from calibrant.measures import ranked, scoring
from calibrant.predictions import Pairs, Predictions, View
from calibrant.predictions.pairs import Levels
from calibrant.report.unbinned import Unbinned


class LossSums(NamedTuple):
    """Weighted sums over some rows, and a count of those whose NLL is infinite. `squared_error` is of the pairs."""

    weight: float
    squared_error: float
    correct: float
    brier: float
    finite_nll: float
    finite_weight: float
    certain_errors: float

    def means(self) -> dict[str, Any]:
        others = self.finite_nll / self.finite_weight if self.finite_weight else math.nan
        return {
            "accuracy": self.correct / self.weight,
            "brier": self.brier / self.weight,
            "nll": math.inf if self.certain_errors else others,
            "certain_errors": int(self.certain_errors),
            "nll_of_others": others,
        }

    def fields(
        self, levels: Levels, ranking: Levels, class_weights: Array, view: View, unbinned: Unbinned | None
    ) -> dict[str, Any]:
        """The fields of `Report` that need no bins."""
        isotonic = ranked.isotonic_fit(levels) if unbinned is None else unbinned.isotonic_curve()
        return self.means() | {
            "auroc": ranked.auroc(ranking),
            "base_rate": scoring.base_rate(class_weights, view),
            "decomposition": isotonic.decomposition(self.squared_error / self.weight),
            "unbinned": unbinned,
        }


@dataclass(frozen=True, eq=False)
class Losses:
    pairs: Pairs
    labels: Array
    correct: Array
    brier: Array
    nll: Array

    @classmethod
    def of(cls, predictions: Predictions) -> "Losses":
        losses = scoring.correct(predictions), predictions.brier_losses(), predictions.log_losses()
        return cls(predictions.pairs, predictions.labels, *losses)

    def take(self, rows: Array) -> "Losses":
        return Losses(self.pairs.take(rows), self.labels[rows], self.correct[rows], self.brier[rows], self.nll[rows])

    def sums(self, starts: Sequence[int], totals: BinTotals) -> list[LossSums]:
        """For the runs of rows that begin at `starts`, whose bin totals are on the leading axis of `totals`."""

        def summed(per_row: Array, weights: Array | None = self.pairs.weights) -> Array:
            return np.add.reduceat(per_row if weights is None else per_row * weights, starts, dtype=np.float64)

        # Summed as the losses are, so that every answer being right gives an accuracy of exactly 1.
        weight = totals.total if self.pairs.weights is None else summed(self.pairs.weights, None)
        nll = summed(self.nll), weight, np.zeros(len(starts))
        if np.isinf(nll[0]).any():
            is_finite = np.isfinite(self.nll)
            nll = summed(np.where(is_finite, self.nll, 0)), summed(is_finite), summed(~is_finite, None)
        columns = weight, totals.squared_error.sum(axis=-1), summed(self.correct), summed(self.brier), *nll
        return list(map(LossSums._make, np.column_stack(columns).tolist()))
