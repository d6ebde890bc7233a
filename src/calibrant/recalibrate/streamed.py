"""A temperature for rows that come in batches: the exact optimum, in a few passes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from calibrant.kernels.jit import Array
from calibrant.measures.scoring import class_weights
from calibrant.predictions import Predictions
from calibrant.recalibrate.forms import in_two_columns
from calibrant.recalibrate.halley import Moments, solve_temperature
from calibrant.recalibrate.identity import row_keys
from calibrant.recalibrate.maps import Job, limit_on_gaps
from calibrant.recalibrate.temperature import Temperature, TemperedRows, masked_outcomes

# Sums some work over all the batches. One with no rows comes as its counts of rows left out.
OverBatches = Callable[[Callable[[Iterable[Any]], Any]], Any]


@dataclass
class Census:
    """What a calibrator records of its rows, and what decides its limit on logits."""

    n: int = 0
    key_sum: int = 0
    class_weights: Array | float = 0.0
    certain_errors: int = 0
    largest_loss: float = 0.0

    @classmethod
    def of(cls, batches: Iterable[Any]) -> "Census":
        census = cls()
        for rows in (batch for batch in batches if isinstance(batch, Predictions)):
            extremes = masked_outcomes(in_two_columns(rows))
            census += cls(len(rows), int(row_keys(rows).sum()), class_weights(rows), *extremes)
        return census

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.n + other.n,
            (self.key_sum + other.key_sum) % 2**64,
            self.class_weights + other.class_weights,
            self.certain_errors + other.certain_errors,
            max(self.largest_loss, other.largest_loss),
        )

    @property
    def keys(self) -> Array:
        """One key with the fingerprint of all the rows'."""
        return np.array([self.key_sum], np.uint64)


def _moments(beta: float, limit: float | None, batches: Iterable[Any]) -> Array:
    parts = (TemperedRows.of(in_two_columns(rows), limit) for rows in batches if isinstance(rows, Predictions))
    return np.array(reduce(Moments.merge, (part.moments(beta) for part in parts), Moments()))


def fit_in_passes(over_batches: OverBatches, census: Census, start: float, job: Job) -> Temperature:
    """`start` is a first guess, such as a sample's temperature."""
    limit = limit_on_gaps(census.certain_errors, census.largest_loss, np.size(census.class_weights), job)
    temperature, note = solve_temperature(
        lambda beta: Moments(*over_batches(partial(_moments, beta, limit)).tolist()), start
    )
    job.notes += [note] if note else []
    return Temperature(temperature, limit)
