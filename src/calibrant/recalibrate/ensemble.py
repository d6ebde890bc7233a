"""Ensemble temperature scaling."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.predictions import Kind, Predictions
from calibrant.recalibrate.forms import as_probabilities, each_block, measured_scores
from calibrant.recalibrate.maps import Job, has_shape
from calibrant.recalibrate.mixture import mixture_weights
from calibrant.recalibrate.temperature import Temperature


@dataclass(frozen=True, eq=False)
class EnsembleTemperature(Temperature):
    """A `mixture` of the tempered, the original and the uniform distribution, in that order."""

    mixture: Array

    @classmethod
    def fit(cls, predictions: Predictions, job: Job) -> Self:
        first, labels, classes = Temperature.fit(predictions, job), predictions.labels, predictions.n_classes
        parts = np.full((len(labels), 3), 1 / classes)
        parts[:, 1] = np.exp(-predictions.log_losses())

        def temper(rows: slice) -> None:
            scores = measured_scores(predictions, rows)
            tempered = first.tempered(scores, predictions.kind, np.empty(scores.shape))
            parts[rows, 0] = tempered[np.arange(len(tempered)), labels[rows]]

        each_block(temper, len(labels), classes)
        mixture, _ = mixture_weights(parts, np.full(3, 1 / 3), predictions.weights, job.progress)
        return cls(first.temperature, first.limit, mixture)

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        tempered, original, uniform = self.mixture
        others = original * as_probabilities(scores, kind, out) + uniform / scores.shape[1]
        return np.add(tempered * self.tempered(scores, kind, out), others, out=out)

    def is_valid(self, n_classes: int) -> bool:
        is_mixture = has_shape(self.mixture, 3) and self.mixture.min() >= 0 and abs(self.mixture.sum() - 1) < 1e-9
        return super().is_valid(n_classes) and bool(is_mixture)
