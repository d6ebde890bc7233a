"""A new intercept, Platt scaling and beta calibration: logistic regressions that never reverse the rows' order."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import numpy as np

from calibrant._base.types import Array, Kind, read_only
from calibrant._kernels.fits import beta_features, beta_map, logistic_pass, platt_map
from calibrant._kernels.jit import map_spans
from calibrant.data.predictions import Predictions, measured_scores
from calibrant.recalibration.maps import (
    UNDERFLOW,
    FitContext,
    Map,
    are_numbers,
    as_logits,
    certain_errors,
    least_mask,
    limit_on_gaps,
    worth_of,
)

_CERTAIN = 53 * math.log(2)  # The log-odds of the last float64 below 1.
_LEAST_SAMPLE = 1_500
_SAMPLE_STRIDE = 13
_MOST_STEPS = 200
_HESSIAN = np.array([[4, 5, 6], [5, 7, 8], [6, 8, 9]])  # Where a pass's sums go in the matrix.


@dataclass(frozen=True, eq=False)
class Platt(Map):
    """sigmoid(slope * s + intercept), where s is the log-odds, cut at +-`limit`."""

    READS_MATRIX, FITS_IN_PASSES = False, True

    slope: float
    intercept: float
    limit: float

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        odds, limit = _log_odds(predictions, job)
        slope, _, intercept = _fit(odds, odds, odds, [0], predictions, job)
        return cls(slope, intercept, limit)

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        platt_map(as_logits(scores, kind), self.limit, self.slope, self.intercept, out)

    def is_valid(self, n_classes: int) -> bool:
        return are_numbers(self.slope, self.intercept, self.limit) and self.slope >= 0 and self.limit > 0


class Intercept(Platt):
    """Platt's map with its slope held at 1: the shift in log-odds that makes the mean risk equal the event rate."""

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        (odds, limit), outcomes = _log_odds(predictions, job), predictions.pairs.outcomes
        doubt = 0.0
        if outcomes.min() == outcomes.max():
            job.notes.append("Every row has the same outcome, so the shift allows for one row with the other.")
            doubt = 1 / (worth_of(predictions) + 2)
        regression = _Regression(odds, odds, outcomes, predictions.weights, np.array([doubt, 1 - doubt]))
        return cls(1.0, float(regression.solve(np.array([1.0, 0.0, 0.0]), [])[1][2]), limit)


@dataclass(frozen=True, eq=False)
class Beta(Map):
    """sigmoid(a ln p - b ln(1 - p) + c), where the log-odds of p are cut at +-`limit`."""

    READS_MATRIX, FITS_IN_PASSES = False, True

    a: float
    b: float
    c: float
    limit: float

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        odds, limit = _log_odds(predictions, job)
        beta_features(odds, u := np.empty_like(odds), v := np.empty_like(odds))
        return cls(*_fit(odds, u, v, [0, 1], predictions, job), limit)

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        beta_map(as_logits(scores, kind), self.limit, self.a, self.b, self.c, out)

    def is_valid(self, n_classes: int) -> bool:
        return are_numbers(self.a, self.b, self.c, self.limit) and min(self.a, self.b) >= 0 and self.limit > 0


def _log_odds(predictions: Predictions, job: FitContext) -> tuple[Array, float]:
    """Every row's finite log-odds, and where they were cut."""
    predictions.check_scores()
    odds = read_only(np.asarray(as_logits(measured_scores(predictions), predictions.kind), np.float64))
    largest = float(max(-odds.min(), odds.max()))
    if largest < UNDERFLOW and job.limit is None:
        return odds, max(largest, _CERTAIN)
    sizes = np.abs(odds[np.isfinite(odds)])
    mask = least_mask(float(np.quantile(sizes, 0.25)) if sizes.size else 0)
    limit = limit_on_gaps(*certain_errors(predictions, mask), 2, job) or float(
        sizes[sizes < mask].max(initial=_CERTAIN)
    )
    return read_only(odds.clip(-limit, limit)), limit


def _fit(
    odds: Array, u: Array, v: Array, slopes: list[int], predictions: Predictions, job: FitContext
) -> tuple[float, float, float]:
    """The coefficients of u, v and 1. Those that `slopes` names are at least 0, and any other slope is 0."""
    outcomes, weights = predictions.pairs.outcomes, predictions.weights
    rows, rate = worth_of(predictions), predictions.pairs.mean(outcomes)
    # Platt's targets allow for one more row of each outcome, which keeps every fit finite.
    targets = np.array([1 / (rows * (1 - rate) + 2), 1 - 1 / (rows * rate + 2)])
    mean_target = targets[0] + rate * (targets[1] - targets[0])
    flat = np.array([0, 0, math.log(mean_target / (1 - mean_target))])
    regression = _Regression(u, v, outcomes, weights, targets)
    theta = flat
    if outcomes.min() == outcomes.max():
        job.notes.append("Every row has the same outcome, so the best map is a constant.")
    elif odds.min() == odds.max():
        job.notes.append("Every row has the same score, so the best map is a constant.")
    else:
        theta = regression.solve(flat, slopes)[1]
        if theta[:2].min() < 0:  # The problem is convex, so the best allowed fit has a slope of 0.
            fewer = [regression.solve(flat, [slope]) for slope in slopes if len(slopes) > 1]
            allowed = (fit for fit in fewer if fit[1][:2].min() >= 0)
            theta = min(allowed, key=lambda fit: fit[0], default=(0.0, flat))[1]
        if not theta[:2].any():
            job.notes.append(
                "Higher scores are no more often right, so the best map is a constant. Check the positive class."
            )
        elif _is_separable(odds[:1000], outcomes[:1000]) and _is_separable(odds, outcomes):
            job.notes.append("The scores separate the outcomes, so only the number of rows limits the map's slope.")
    return float(theta[0]), float(theta[1]), float(theta[2])


def _is_separable(odds: Array, outcomes: Array) -> bool:
    return bool(odds[outcomes == 0].max(initial=-math.inf) < odds[outcomes == 1].min(initial=math.inf))


class _Regression:
    def __init__(self, u: Array, v: Array, outcomes: Array, weights: Array | None, targets: Array) -> None:
        self.columns = [None if a is None else read_only(np.ascontiguousarray(a)) for a in (u, v, outcomes, weights)]
        self.targets, self.n = targets, len(u)

    def _take(self, rows: slice) -> list[Any]:
        return [None if column is None else column[rows] for column in self.columns]

    def _sums(self, theta: Array) -> Array:
        def span(start: int, stop: int) -> Array:
            u, v, outcomes, weights = self._take(slice(start, stop))
            logistic_pass(u, v, outcomes, weights, self.targets, theta, sums := np.empty(10))
            return sums

        return reduce(np.add, map_spans(span, self.n, 8))

    def solve(self, theta: Array, slopes: list[int]) -> tuple[float, Array]:
        """Newton's method with halved steps, over the intercept and `slopes`. Returns the loss too."""
        if self.n >= _LEAST_SAMPLE * _SAMPLE_STRIDE:
            u, v, outcomes, weights = self._take(slice(None, None, _SAMPLE_STRIDE))
            theta = _Regression(u, v, outcomes, weights, self.targets).solve(theta, slopes)[1]
        free, sums = np.array([*slopes, 2]), self._sums(theta)
        places = _HESSIAN[free][:, free]
        for _ in range(_MOST_STEPS):
            gradient, hessian, step = sums[1 + free], sums[places], np.zeros(3)
            scale = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1e-300))
            step[free] = -scale * np.linalg.lstsq(hessian * scale * scale[:, None], gradient * scale, rcond=1e-13)[0]
            gain = -float(gradient @ step[free])
            if gain <= 1e-10 * sums[0]:
                return sums[0], theta + step
            for halving in range(60):
                if (trial := self._sums(theta + step / 2**halving))[0] < sums[0]:
                    break
            else:
                break
            theta, sums = theta + step / 2**halving, trial
        return sums[0], theta
