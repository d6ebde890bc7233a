"""Accuracy and the proper scores, beside those of a model that knows only the class frequencies."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import Predictions
from calibrant.predictions.rows import Rows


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


def mean_loss(predictions: Predictions, loss: Literal["brier", "nll"]) -> float:
    weights = predictions.weights

    def summed(rows: Rows, part: slice) -> float:
        losses = getattr(rows, loss)
        return float(np.add.reduce(losses if weights is None else losses * weights[part]))

    return sum(predictions.map_rows(summed, with_losses=True)) / (
        len(predictions) if weights is None else float(weights.sum())
    )


def class_weights(predictions: Predictions) -> Array:
    return np.bincount(predictions.labels, predictions.weights, predictions.n_classes)


def base_rate(weight_of_class: Array, view: str) -> BaseRate:
    shares = weight_of_class[weight_of_class > 0] / weight_of_class.sum()
    brier = float(np.sum(shares * (1 - shares))) / (1 if view == "top-label" else 2)
    return BaseRate(float(shares.max()), brier, float(0.0 - np.sum(shares * np.log(shares))))
