"""Accuracy and the proper scores, beside those of a model that knows only the class frequencies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.data.predictions import Predictions
from calibrant.data.rows import Pairs, Rows
from calibrant.stats.totals import BinTotals


@dataclass(frozen=True)
class BaseRate:
    """The scores of always predicting these rows' own class frequencies."""

    accuracy: float
    brier: float
    nll: float


def correct(predictions: Predictions) -> Array:
    """Whether each row's answer was right. One probability answers "positive" above 0.5."""
    pairs = predictions.pairs
    return (
        np.asarray((pairs.values > 0.5) == pairs.outcomes) if predictions.view == "positive-class" else pairs.outcomes
    )


PER_ROW: dict[str, Callable[[Predictions], Array]] = {
    "brier": Predictions.brier_losses,
    "nll": Predictions.log_losses,
    "accuracy": correct,
    "outcome": lambda predictions: predictions.pairs.outcomes,
}


def mean_loss(predictions: Predictions, loss: Literal["brier", "nll"]) -> float:
    weights = predictions.weights

    def summed(rows: Rows, part: slice) -> float:
        losses = getattr(rows, loss)
        return float(np.sum(losses if weights is None else losses * weights[part]))

    return sum(predictions.map_rows(summed, with_losses=True)) / (
        len(predictions) if weights is None else float(weights.sum())
    )


def class_weights(predictions: Predictions) -> Array:
    return np.bincount(predictions.labels, predictions.weights, predictions.n_classes)


def base_rate(weight_of_class: Array, view: str) -> BaseRate:
    shares = weight_of_class[weight_of_class > 0] / weight_of_class.sum()
    brier = float(np.sum(shares * (1 - shares))) / (1 if view == "top-label" else 2)
    return BaseRate(float(shares.max()), brier, float(0.0 - np.sum(shares * np.log(shares))))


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


@dataclass(frozen=True, eq=False)
class Losses:
    pairs: Pairs
    labels: Array
    correct: Array
    brier: Array
    nll: Array

    @classmethod
    def of(cls, predictions: Predictions) -> "Losses":
        losses = correct(predictions), predictions.brier_losses(), predictions.log_losses()
        return cls(predictions.pairs, predictions.labels, *losses)

    def take(self, rows: Array | slice) -> "Losses":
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
