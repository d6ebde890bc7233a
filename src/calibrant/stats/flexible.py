"""A risk model's flexible calibration curves: a logistic spline with a confidence band, and R's loess."""

from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.data.rows import Levels
from calibrant.stats.influence import balanced_quantiles, by_outcome, typical_weights, variances_of
from calibrant.stats.intervals import normal_quantile
from calibrant.stats.performance import has_events
from calibrant.stats.ranked import CurveDistance, distance_from
from calibrant.stats.residual_tests import PooledRows, log_odds_design
from calibrant.stats.risk import calibration_line, fit_logistic, inner_levels, sigmoid
from calibrant.stats.totals import ratio

# By the least number of rows of the rarer outcome: how many knots, and the quantile of the first.
_KNOTS = (5_000, 7, 0.025), (300, 5, 0.05), (100, 4, 0.05), (20, 3, 0.1)
TRIMMED = 0.01  # At each end of the risks, where the curve would rest on its being straight and not on rows.
_MOST_UNSEEN = 0.05  # Nor is it drawn beyond the last expected row of an outcome, unless that hides more than this.
_POINTS = 101

LOESS_SPAN = 0.75
_LOESS_CELL, _LOESS_MARGIN = 0.2, 0.005  # As in R.


class CalibrationCurve(NamedTuple):
    """The `observed` risk at each `predicted` one, and its pointwise confidence band if there are rows enough.

    It is a restricted cubic spline with so many `knots`, or with none a line, in the log-odds.
    """

    predicted: Array
    observed: Array
    low: Array | None
    high: Array | None
    knots: int


def _spline_design(knots: Array, values: Array) -> Array:
    """A constant, the log-odds and the cubic terms, all 0 at a value of 0 or 1. With two knots it is a line."""
    is_inside, log_odds = log_odds_design(values)
    at, knots = (log_odds - knots[0]) / np.ptp(knots), (knots - knots[0]) / np.ptp(knots)
    cubes = np.maximum(at - knots[:, None], 0) ** 3
    rises = (cubes[:-1] - cubes[-1]) / (1 - knots[:-1, None])
    return np.asarray(np.vstack([np.ones_like(at), at, rises[:-1] - rises[-1]]) * is_inside)


def calibration_curve(pooled: PooledRows, confidence_level: float) -> CalibrationCurve | None:
    """None where no finite slope fits. Where a spline separates the outcomes, one with fewer knots is fitted."""
    levels = inner_levels(pooled.points)
    if (line := calibration_line(levels)) is None:
        return None
    rarer = ratio(by_outcome(levels), typical_weights(pooled)).min()
    # Knots go where the outcome is in doubt: a bend where it is all but certain could not be fitted.
    fitted = sigmoid(line @ log_odds_design(levels.values))
    reached = np.cumsum((levels.zeros + levels.ones) * fitted * (1 - fitted))

    def quantiles(shares: Array) -> Array:
        return np.asarray(levels.values[np.searchsorted(reached, shares * reached[-1] * (1 - 1e-9))])

    unseen = min(1 / rarer, _MOST_UNSEEN)
    ends = balanced_quantiles(levels, np.array([TRIMMED, 1 - TRIMMED])).clip(*quantiles(np.array([unseen, 1 - unseen])))
    choices = [quantiles(np.linspace(q, 1 - q, k)) for least, k, q in _KNOTS if rarer >= least]
    for at in (*choices, levels.values[[0, -1]]):
        if len(knots := np.unique(log_odds_design(at)[1].round(9))) > 1:
            design = _spline_design(knots, levels.values)
            # On orthonormal terms, the size of Newton's step says when to stop.
            squares, axes = np.linalg.eigh(
                (design * (levels.zeros + levels.ones)) @ design.T / by_outcome(levels).sum()
            )
            rotation = axes.T / np.sqrt(squares.clip(min=1e-14 * squares[-1]))[:, None]
            fit = fit_logistic(levels, rotation @ design, 0.0, np.zeros(len(design)))
            if fit is not None and (len(knots) == 2 or np.abs(fit).max() < 50):
                return _curve(pooled, ends, knots, rotation, fit, 1 - confidence_level)
    return None


def _curve(
    pooled: PooledRows, ends: Array, knots: Array, rotation: Array, fit: Array, alpha: float
) -> CalibrationCurve:
    def model(values: Array) -> tuple[Array, Array]:
        design = rotation @ _spline_design(knots, values)
        return design, sigmoid(fit @ design)

    def scores(values: Array, outcomes: Array) -> Array:
        design, fitted = model(values)
        return np.asarray(design * (outcomes - fitted))

    first, last = log_odds_design(ends)[1]
    at = np.union1d(np.linspace(ends[0], ends[1], _POINTS), sigmoid(np.linspace(first, last, _POINTS))[1:-1])
    (along, observed), count = model(at), len(knots) * (len(knots) > 2)
    if not has_events(pooled):
        return CalibrationCurve(at, observed, None, None, count)
    design, fitted = model(pooled.points.values)
    information = (design * (fitted * (1 - fitted) * (pooled.points.zeros + pooled.points.ones))) @ design.T
    contrasts = along.T @ np.linalg.pinv(information, 1e-13, hermitian=True)
    spread = variances_of(pooled, scores, contrasts)
    # Where one outcome has not occurred, residuals are small and only the model's own variance tells the truth.
    by_model = (contrasts @ design) ** 2 @ pooled.variance(fitted)
    if pooled.clusters is not None:  # Rows that sum up many trials are steadier than as many single ones.
        by_model *= min(1.0, 2 * float(np.median(ratio(spread.variance, by_model))))
    margin = np.maximum(spread.margins(alpha), normal_quantile(alpha / 2) * np.sqrt(by_model))
    return CalibrationCurve(at, observed, sigmoid(fit @ along - margin), sigmoid(fit @ along + margin), count)


def loess_distance(levels: Levels, n_rows: int, span: float = LOESS_SPAN) -> CurveDistance:
    """For few levels, or coarsened ones. R takes a whole number of rows into each local fit."""
    return distance_from(
        levels, loess(levels, max(int(n_rows * span + 1e-5), 1) / n_rows), f"loess, span {span:.3g}, degree 2, as in R"
    )


def loess(levels: Levels, span: float) -> Array:
    """R's `loess` at each of some distinct values: local quadratics at the ends of cells, joined by cubics."""
    values, weight = levels.values, levels.zeros + levels.ones
    if len(values) < 3:
        return np.asarray(levels.ones / weight)
    margin = _LOESS_MARGIN * np.ptp(values)
    cuts = _median_cuts(values, np.cumsum(weight), 0, len(values), weight.sum() * span * _LOESS_CELL)
    ends = np.unique([values[0] - margin, *cuts, values[-1] + margin])
    heights, slopes = np.array([_local_quadratic(levels, at, span) for at in ends.tolist()]).T
    cell = (np.searchsorted(ends, values) - 1).clip(0, len(ends) - 2)
    width = np.diff(ends)[cell]
    u, rise = (values - ends[cell]) / width, np.diff(heights)[cell]
    bends = (1 - u) * (slopes[cell] * width - rise) - u * (slopes[cell + 1] * width - rise)
    return np.asarray(heights[cell] + u * rise + u * (1 - u) * bends)


def _median_cuts(values: Array, reached: Array, start: int, stop: int, most: float) -> list[float]:
    """Halve the levels by weight until no cell weighs over `most`."""
    before = reached[start - 1] if start else 0.0
    if stop - start < 2 or reached[stop - 1] - before <= most * (1 + 1e-9):
        return []
    cut = min(int(np.searchsorted(reached, (before + reached[stop - 1]) / 2 * (1 - 1e-12))) + 1, stop - 1)
    left, right = (_median_cuts(values, reached, *half, most) for half in ((start, cut), (cut, stop)))
    return [*left, float(values[cut - 1]), *right]


def _local_quadratic(levels: Levels, at: float, span: float) -> tuple[float, float]:
    """The height and slope of the tricube-weighted quadratic through the nearest `span` of the weight."""
    weight, offsets = levels.zeros + levels.ones, levels.values - at
    order = np.argsort(np.abs(offsets), kind="stable")
    reached = np.cumsum(weight[order])
    # A level at the radius has no weight, and a quadratic needs three.
    last = max(int(np.searchsorted(reached, span * reached[-1] * (1 - 1e-12))), 3)
    radius = abs(offsets[order[last]]) if last < len(order) else 2 * np.abs(offsets).max()
    u = offsets[order[:last]] / radius
    root = np.sqrt((1 - np.abs(u * u * u)).clip(min=0) ** 3 * weight[order[:last]] / reached[-1])
    frequency = (levels.ones / weight)[order[:last]]
    fit = np.linalg.lstsq(np.column_stack([root, root * u, root * u * u]), root * frequency)[0]
    return float(fit[0]), float(fit[1] / radius)
