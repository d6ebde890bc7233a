"""A risk model's calibration slope, intercepts and O/E with their intervals, and its net benefit.

A value of exactly 0 or 1 has no finite log-odds, so it takes no part.
Each estimate solves sum(design * (outcome - fitted)) = 0, so one sandwich serves them all.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.data.rows import Levels, Pairs
from calibrant.data.scores import rounded
from calibrant.stats.influence import Variances, by_outcome
from calibrant.stats.intervals import normal_quantile
from calibrant.stats.ranked import moments_between
from calibrant.stats.residual_tests import Clusters, PooledRows, log_odds_design
from calibrant.stats.totals import ratio

_MOST_STEPS = 200

FEWEST_EVENTS = 10
_MOST_LEVERAGE = 0.9
_STEEP = 4.0  # Beyond this slope the curve bends within a condensed cell.

# From values to the design, the fitted chance, and that chance's rate of change with the linear predictor.
_Model = Callable[[Array], tuple[Array, Array, Array]]


def sigmoid(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.maximum(log_odds, -700))))


def inner_levels(levels: Levels) -> Levels:
    """Those strictly between 0 and 1."""
    inside = slice(np.searchsorted(levels.values, 0, side="right"), np.searchsorted(levels.values, 1))
    return Levels(*(column[inside] for column in levels))


def calibration_in_the_large(levels: Levels) -> float | None:
    """The intercept with the slope held at 1, or None with one outcome."""
    levels = inner_levels(levels)
    if not (levels.zeros.any() and levels.ones.any()):
        return None
    design = log_odds_design(levels.values)
    shift = fit_logistic(levels, design[:1], design[1], np.zeros(1))
    return None if shift is None else float(shift[0])


def calibration_line(levels: Levels) -> Array | None:
    """(intercept, slope), or None where no finite line is best: one value, one outcome, or separation."""
    levels = inner_levels(levels)
    design = log_odds_design(levels.values)
    lows, highs = design[1, levels.zeros > 0], design[1, levels.ones > 0]
    if not (len(lows) and len(highs)) or lows[-1] <= highs[0] or highs[-1] <= lows[0]:
        return None
    # Standardised, the steps stay accurate when the values are nearly all the same.
    weight = (levels.zeros + levels.ones) / (levels.zeros.sum() + levels.ones.sum())
    centre = design[1] @ weight
    design[1] -= centre
    scale = np.sqrt(design[1] ** 2 @ weight)
    design[1] /= scale
    # Most models are nearly calibrated, so start from no change unless the values are extreme.
    start = [centre, scale] if scale < 10 and abs(centre) < 10 else [0.0, 0.0]
    line = fit_logistic(levels, design, 0.0, np.array(start))
    return None if line is None else np.array([line[0] - line[1] * centre / scale, line[1] / scale])


def fit_logistic(levels: Levels, design: Array, offset: Array | float, start: Array) -> Array | None:
    """Newton's method, with steps halved until the likelihood does not fall."""
    weight = levels.zeros + levels.ones
    best, step, least_loss, reach = start, np.zeros(len(start)), np.inf, 4.0
    for _ in range(_MOST_STEPS):
        log_odds = (best + step) @ design + offset
        tail = np.exp(-np.abs(log_odds))
        is_high = log_odds > 0
        loss = weight @ np.log1p(tail) + np.where(is_high, levels.zeros, -levels.ones) @ log_odds
        if loss > least_loss * (1 + 1e-12):
            step /= 2
            continue
        best, least_loss, rarer = best + step, loss, tail / (1 + tail)
        residual = np.where(is_high, weight * rarer - levels.zeros, levels.ones - weight * rarer)
        information = (design * (weight * rarer * (1 - rarer))) @ design.T
        ridge = 1e-14 * information.trace() + 1e-30 * weight.sum()
        step = np.linalg.solve(information + ridge * np.eye(len(best)), design @ residual)
        size = float(np.abs(step).max())
        if size < 1e-5:
            return np.asarray(best + step)
        if size > reach:  # Where the likelihood is nearly straight, a full step would leap far past its peak.
            step, reach = step * (reach / size), 2 * reach
    return None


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

    has_events = has_enough_events(inner_levels(pooled.points), inner_levels(pooled.squared))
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

    has_events = math.isfinite(value) and has_enough_events(pooled.points, pooled.squared)
    margins = _margins(pooled, model, confidence_level) if has_events else None
    if margins is None:
        return Coefficient(value, None, None)
    return Coefficient(value, value * math.exp(-margins[0]), value * math.exp(min(margins[0], 700)))


def has_enough_events(points: Levels, squared: Levels) -> bool:
    """Whether each outcome has enough rows, counting unequal weights as Kish does."""
    return bool(ratio(by_outcome(points) ** 2, by_outcome(squared)).min() > FEWEST_EVENTS - 1e-6)


def _margins(pooled: PooledRows, model: _Model, confidence_level: float) -> Array | None:
    """Half-widths: the widest of those by the model's variance, the rows' own, and the clusters'."""
    if pooled.has_too_few_clusters:
        return None
    design, fitted, rate = model(pooled.points.values)
    information = (design * (rate * (pooled.points.zeros + pooled.points.ones))) @ design.T
    if not np.linalg.det(information / information.max()) > 1e-14:
        return None
    inverse, alpha = np.linalg.inv(information), 1 - confidence_level
    margins = normal_quantile(alpha / 2) * np.sqrt((inverse @ design) ** 2 @ pooled.variance(fitted.clip(max=1)))
    if pooled.squared is not pooled.points:
        design, fitted, rate = model(pooled.squared.values)
    squares, reach = np.array(pooled.squared[1:])[:, None], inverse @ design
    typical = (squares.sum(axis=2) / np.sum(pooled.points[1:], axis=1)[:, None])[:, None]  # Each outcome's row weight.
    # A row pulls the fit towards itself, so its residual is taken from the fit without it (HC3).
    leverage = np.minimum(typical * rate * (reach * design).sum(axis=0), _MOST_LEVERAGE)
    # Each row's squared effect on the estimates, per unit of squared weight: [outcome, estimate, point].
    effects = (reach * np.array([fitted, 1 - fitted])[:, None] / (1 - leverage)) ** 2
    sums = (effects * squares).sum(axis=(0, 2)), (effects * squares * (effects * typical**2)).sum(axis=(0, 2))
    margins = np.maximum(margins, Variances.of_sums(*sums, are_clusters=False).margins(alpha))
    if pooled.clusters is None:
        return np.asarray(margins)
    by_clusters = _jackknife_margins(pooled.clusters, model, alpha)
    # Rows that sum up many votes or trials are far steadier than single ones, whose margins then bind only so far.
    return None if by_clusters is None else np.asarray(np.clip(margins, by_clusters, 1.5 * by_clusters))


def _jackknife_margins(clusters: Clusters, model: _Model, alpha: float) -> Array | None:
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
    variance, degrees = Variances.of_pulls(shifts, are_clusters=True)
    return Variances(variance, np.minimum(degrees, np.maximum(1 / (shares**2).sum(axis=0) - 1, 2))).margins(alpha)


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
