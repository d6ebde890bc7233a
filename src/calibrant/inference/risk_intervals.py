"""Intervals for the calibration slope, the intercepts and the observed/expected ratio.

Each estimate solves sum(design * (outcome - fitted)) = 0, so one sandwich serves them all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.bins.totals import ratio
from calibrant.inference.pooled import Clusters, PooledRows
from calibrant.inference.quantiles import normal_quantile, student_quantile
from calibrant.kernels.jit import Array
from calibrant.measures.logistic import (
    calibration_in_the_large,
    calibration_line,
    inner_levels,
    log_odds_design,
    sigmoid,
)
from calibrant.predictions.pairs import Levels, Pairs

FEWEST_EVENTS = 10
_MOST_LEVERAGE = 0.9
_STEEP = 4.0  # Beyond this slope the curve bends within a condensed cell.

# From values to the design, the fitted chance, and that chance's rate of change with the linear predictor.
_Model = Callable[[Array], tuple[Array, Array, Array]]


@dataclass(frozen=True)
class Coefficient:
    """An estimate and its interval. The interval is None where its coverage has not been shown."""

    value: float
    low: float | None
    high: float | None


def slope_and_intercepts(pairs: Pairs, pooled: PooledRows, confidence_level: float) -> list[Coefficient | None]:
    """The slope, the intercept fitted with it, and the intercept in the large."""
    line, shift, for_line = calibration_line(pooled.points), calibration_in_the_large(pooled.points), pooled
    if line is None or abs(line[1]) > _STEEP:
        line, for_line = calibration_line(pairs.levels), pooled.in_full(pairs)
    return [
        *([None, None] if line is None else _line_intervals(for_line, line, confidence_level)[::-1]),
        *([None] if shift is None else _line_intervals(pooled, np.array([shift]), confidence_level)),
    ]


def _line_intervals(pooled: PooledRows, line: Array, confidence_level: float) -> list[Coefficient]:
    """For (intercept, slope); or, given only an intercept, for that with the slope held at 1."""

    def model(values: Array) -> tuple[Array, Array, Array]:
        design = log_odds_design(values)
        fitted = sigmoid(line[0] + design[1] * (line[1] if len(line) > 1 else 1))
        return design[: len(line)], fitted, fitted * (1 - fitted)

    has_events = _has_events(inner_levels(pooled.points), inner_levels(pooled.squared))
    margins = _margins(pooled, model, confidence_level) if has_events else None
    if margins is None:
        return [Coefficient(value, None, None) for value in line.tolist()]
    return [Coefficient(*row) for row in np.column_stack([line, line - margins, line + margins]).tolist()]


def observed_over_expected(pooled: PooledRows, confidence_level: float) -> Coefficient | None:
    """With an interval on the log scale. None where nothing is expected."""
    values, zeros, ones = pooled.points
    expected = float((zeros + ones) @ values)
    if not expected:
        return None
    value = float(ones.sum()) / expected

    def model(values: Array) -> tuple[Array, Array, Array]:
        return np.ones((1, len(values))), value * values, value * values

    has_events = math.isfinite(value) and _has_events(pooled.points, pooled.squared)
    margins = _margins(pooled, model, confidence_level) if has_events else None
    if margins is None:
        return Coefficient(value, None, None)
    return Coefficient(value, value * math.exp(-margins[0]), value * math.exp(min(margins[0], 700)))


def _has_events(points: Levels, squared: Levels) -> bool:
    """Whether each outcome has enough rows, counting unequal weights as Kish does."""
    weight, square = (np.array([levels.zeros.sum(), levels.ones.sum()]) for levels in (points, squared))
    return bool(ratio(weight**2, square).min() > FEWEST_EVENTS - 1e-6)


def _margins(pooled: PooledRows, model: _Model, confidence_level: float) -> Array | None:
    """Half-widths: the widest of those by the model's variance, the rows' own, and the clusters'."""
    if pooled.has_too_few_clusters:
        return None
    design, fitted, rate = model(pooled.points.values)
    information = (design * (rate * (pooled.points.zeros + pooled.points.ones))) @ design.T
    if not np.linalg.det(information / information.max()) > 1e-14:
        return None
    inverse, tail = np.linalg.inv(information), (1 - confidence_level) / 2
    margins = normal_quantile(tail) * np.sqrt((inverse @ design) ** 2 @ pooled.variance(fitted.clip(max=1)))
    if pooled.squared is not pooled.points:
        design, fitted, rate = model(pooled.squared.values)
    squares, reach = np.array(pooled.squared[1:])[:, None], inverse @ design
    typical = (squares.sum(axis=2) / np.sum(pooled.points[1:], axis=1)[:, None])[:, None]  # Each outcome's row weight.
    # A row pulls the fit towards itself, so its residual is taken from the fit without it (HC3).
    leverage = np.minimum(typical * rate * (reach * design).sum(axis=0), _MOST_LEVERAGE)
    # Each row's squared effect on the estimates, per unit of squared weight: [outcome, estimate, point].
    effects = (reach * np.array([fitted, 1 - fitted])[:, None] / (1 - leverage)) ** 2
    variance = (effects * squares).sum(axis=(0, 2))
    degrees = _degrees(variance, (effects * squares * (effects * typical**2)).sum(axis=(0, 2)))
    margins = np.maximum(margins, _student_margins(variance, degrees, tail))
    if pooled.clusters is None:
        return np.asarray(margins)
    by_clusters = _jackknife_margins(pooled.clusters, model, tail)
    return None if by_clusters is None else np.asarray(np.maximum(margins, by_clusters))


def _jackknife_margins(clusters: Clusters, model: _Model, tail: float) -> Array | None:
    """One Newton step stands in for each refit without a cluster. Unequal clusters count as fewer."""
    design, fitted, rate = model(clusters.values)
    k = len(design)
    scores = clusters.sums(design * (clusters.outcomes - fitted))
    own = clusters.sums(((design * rate)[:, None] * design).reshape(k * k, -1)).reshape(-1, k, k)
    information = own.sum(axis=0)
    if not np.linalg.det((information - own) / information.max()).min() > 1e-14:
        return None  # The estimate rests on one cluster.
    shifts = np.linalg.solve(information - own, scores[:, :, None])[:, :, 0]
    inverse = np.linalg.inv(information)
    shares = np.einsum("ji,cik,kj->cj", inverse, own, inverse) / np.diag(inverse)
    variance = (shifts**2).sum(axis=0)
    # Clusters' sums are skewed, and a sample without the rare bad one looks steady, so only half the degrees count.
    degrees = np.minimum(1 / (shares**2).sum(axis=0) - 1, _degrees(variance, (shifts**4).sum(axis=0)) / 2)
    return _student_margins(variance, degrees, tail)


def _degrees(squares: Array, fourth_powers: Array) -> Array:
    """Satterthwaite's degrees of freedom: few where a handful of effects make up the variance."""
    return ratio(2 * squares**2, fourth_powers)


def _student_margins(variance: Array, degrees: Array, tail: float) -> Array:
    """At least 2 degrees of freedom count."""
    return np.asarray(np.sqrt(variance) * [student_quantile(tail, own) for own in np.maximum(degrees, 2).tolist()])
