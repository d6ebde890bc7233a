"""Intervals for AUROC, Brier, NLL and accuracy, and for sensitivity, specificity and net benefit at thresholds.

Each but net benefit is Wilson's interval on the number of independent rows that would give the estimate's variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant.data.rows import Levels
from calibrant.stats.influence import (
    Variances,
    by_outcome,
    jackknife_pulls,
    outcome_shares,
    typical_weights,
    variances_of,
)
from calibrant.stats.intervals import have_equal_weights, normal_quantile, wilson_reach
from calibrant.stats.ranked import auroc
from calibrant.stats.residual_tests import Clusters, PooledRows
from calibrant.stats.risk import Referral, has_enough_events
from calibrant.stats.scoring import Losses
from calibrant.stats.totals import ratio


@dataclass(frozen=True)
class Interval:
    """Both limits are None where no method has shown its coverage."""

    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Intervals:
    """The confidence intervals of a report's figures of the same names."""

    auroc: Interval = Interval()
    brier: Interval = Interval()
    nll: Interval = Interval()
    accuracy: Interval = Interval()


@dataclass(frozen=True)
class ReferralIntervals:
    sensitivity: Interval = Interval()
    specificity: Interval = Interval()
    net_benefit: Interval = Interval()


@dataclass(frozen=True)
class BoundedReferral(Referral):
    """A referral, with the confidence intervals of its figures of the same names."""

    intervals: ReferralIntervals


class RowLosses(NamedTuple):
    """Each row's losses, and the number of its cluster if it has one."""

    losses: Losses
    clusters: Array | None


def has_variance(pooled: PooledRows) -> bool:
    """Weighted rows of one outcome say nothing of what a row of the other would weigh."""
    return not pooled.has_too_few_clusters and not (pooled.is_weighted and not by_outcome(pooled.points).all())


def has_events(pooled: PooledRows) -> bool:
    """Whether each outcome has the worth of enough rows for the intervals that rest on a normal law."""
    return has_variance(pooled) and has_enough_events(pooled.points, pooled.squared)


def wilson(value: float, step: float, quantile: float, top: float = 1.0) -> Interval:
    """With the continuity correction, for a mean from 0 to `top` whose variance is step × mean × (1 − mean / top)."""

    def limit(mean: float, side: int) -> float:
        reach = quantile**2 * step
        root = math.sqrt(reach * mean * (1 - mean / top) + reach**2 / 4)
        return (mean + reach / 2 + side * root) / (1 + reach / top)

    low, high = value - step / 2, value + step / 2
    return Interval(limit(low, -1) if low > 0 else 0.0, limit(high, 1) if high < top else top)


def _step(variance: float, value: float, top: float = 1.0) -> float:
    return variance / room if (room := value * (1 - value / top)) > 1e-12 else 0.0


def _proportion(pooled: PooledRows, value: float, among: list[int], variance: float, quantile: float) -> Interval:
    """`among` are the outcomes of the rows that it is a share of."""
    weights, step = by_outcome(pooled.points)[among], _step(variance, value)
    if pooled.clusters is None:
        step = max(step, float(weights @ typical_weights(pooled)[among] / weights.sum() ** 2))
    elif not step:  # At 0 or 1 nothing shows how alike a cluster's rows are, so each counts as one row.
        step = float(np.sum((outcome_shares(pooled.clusters)[:, among] @ weights / weights.sum()) ** 2))
    return wilson(value, step, quantile)


def _is_binomial(pooled: PooledRows) -> bool:
    return pooled.clusters is None and bool(have_equal_weights(pooled.deciles))


def auroc_effects(levels: Levels, values: Array, outcomes: Array) -> Array:
    """DeLong's placements, less their mean: the share of the other outcome that each row is ranked right against."""
    (zeros, ones), area = by_outcome(levels), auroc(levels)
    below = [np.interp(values, levels.values, (np.cumsum(own) - own / 2) / own.sum()) for own in levels[1:]]
    return np.asarray(np.where(outcomes, (below[0] - area) / ones, (1 - below[1] - area) / zeros))


def threshold_effects(referrals: Sequence[Referral], cuts: Array, weights: Array, values: Array, y: Array) -> Array:
    """On each referral's sensitivity, then on each one's specificity, then on each one's net benefit."""
    figures = [(r.threshold, r.sensitivity or 0, r.specificity or 0, r.net_benefit) for r in referrals]
    threshold, sensitivity, specificity, benefit = np.array(figures).T[:, :, None]
    # Running totals give a tied value with the rounding of its sum.
    is_referred, per_weight = values >= cuts[:, None] * (1 - 1e-12), ratio(np.ones(2), weights)
    return np.concatenate(
        [
            (is_referred - sensitivity) * (y * per_weight[1]),
            (~is_referred - specificity) * ((y == 0) * per_weight[0]),
            (is_referred * (y - threshold) / (1 - threshold) - benefit) / weights.sum(),
        ]
    )


def unseen_pulls(pooled: PooledRows, thresholds: Array) -> Array:
    """What one more row could do to each estimate of `threshold_effects`."""
    weights, typical = by_outcome(pooled.points), typical_weights(pooled)
    shares = np.repeat(ratio(typical, weights)[::-1], len(thresholds))
    return np.append(shares, np.maximum(typical[1], typical[0] * thresholds / (1 - thresholds)) / weights.sum())


def bounded_referrals(
    pooled: PooledRows, referrals: Sequence[Referral], cuts: Array, confidence_level: float
) -> tuple[BoundedReferral, ...]:
    """`cuts` are the thresholds, rounded as the values were."""
    if not has_variance(pooled):
        return tuple(BoundedReferral(**vars(own), intervals=ReferralIntervals()) for own in referrals)
    spread = variances_of(pooled, partial(threshold_effects, referrals, cuts, by_outcome(pooled.points)))
    alpha, variances = (
        1 - confidence_level,
        spread.variance * np.repeat([not _is_binomial(pooled)] * 2 + [1], len(cuts)),
    )
    quantiles = np.full(len(variances), normal_quantile(alpha / 2)) if _is_binomial(pooled) else spread.quantiles(alpha)
    reaches = wilson_reach(quantiles, variances, unseen_pulls(pooled, np.array([r.threshold for r in referrals])))
    columns = np.array([variances, quantiles, reaches]).T.reshape(3, -1, 3).swapaxes(0, 1).tolist()
    return tuple(
        BoundedReferral(
            **vars(r),
            intervals=ReferralIntervals(
                Interval() if r.sensitivity is None else _proportion(pooled, r.sensitivity, [1], *of_ones[:2]),
                Interval() if r.specificity is None else _proportion(pooled, r.specificity, [0], *of_zeros[:2]),
                Interval(r.net_benefit - of_all[2], min(r.net_benefit + of_all[2], 1.0)),
            ),
        )
        for r, (of_ones, of_zeros, of_all) in zip(referrals, columns, strict=True)
    )


def score_intervals(
    pooled: PooledRows,
    levels: Levels,
    figures: dict[str, float],
    view: str,
    confidence_level: float,
    rows: RowLosses | None = None,
) -> Intervals:
    """The intervals of the `figures`, which are under the names of `Intervals`. `levels` may be coarsened.

    Brier and NLL need the `rows` where the value that is binned does not tell a row's loss, as with a top label.
    """
    if not has_variance(pooled):
        return Intervals()
    weights, alpha, is_enough = by_outcome(pooled.points), 1 - confidence_level, has_events(pooled)

    def effects(values: Array, outcomes: Array) -> Array:
        correct = (values > 0.5) == outcomes if view == "positive-class" else outcomes
        found = [(correct - figures["accuracy"]) / weights.sum()]
        if is_enough:
            found.append(auroc_effects(levels, values, outcomes))
        if is_enough and rows is None and view != "top-label":
            nll = -np.log(np.where(outcomes, values, 1 - values).clip(min=1e-300))
            found.append(((values - outcomes) ** 2 - figures["brier"]) / weights.sum())
            if math.isfinite(figures["nll"]):
                found.append((nll - figures["nll"]) / weights.sum())
        return np.array(found)

    spreads = [variances_of(pooled, effects)]
    if is_enough and rows is not None:
        names = [name for name in ("brier", "nll") if math.isfinite(figures[name])]
        spreads += [_of_losses(pooled, rows, name, figures[name]) for name in names]
    spread = Variances(*np.concatenate(spreads, axis=1))
    found = dict(
        zip(
            ("accuracy", "auroc", "brier", "nll"),
            np.array([spread.variance, spread.quantiles(alpha)]).T.tolist(),
            strict=False,
        )
    )
    variance, quantile = found.pop("accuracy")
    if _is_binomial(pooled):
        variance, quantile = 0.0, normal_quantile(alpha / 2)
    intervals = {"accuracy": _proportion(pooled, figures["accuracy"], [0, 1], variance, quantile)}
    for name, (variance, quantile) in found.items():
        if name == "auroc":  # With no overlap, the variance is at most that of a share of the rarer outcome's rows.
            step = _step(variance, auroc(levels)) or _rarest_share(pooled)
            intervals[name] = wilson(figures[name], step, quantile)
        else:
            top = math.inf if name == "nll" else 2.0 if view == "top-label" else 1.0
            intervals[name] = wilson(figures[name], _step(variance, figures[name], top), quantile, top)
    return Intervals(**intervals)


def _rarest_share(pooled: PooledRows) -> float:
    """One over the effective number of independent units that have the rarer outcome."""
    if pooled.clusters is None:
        return float((typical_weights(pooled) / by_outcome(pooled.points)).max())
    return float((outcome_shares(pooled.clusters) ** 2).sum(axis=0).max())


def _of_losses(pooled: PooledRows, rows: RowLosses, name: str, mean: float) -> Variances:
    pairs, effects = rows.losses.pairs, np.subtract(getattr(rows.losses, name), mean, dtype=np.float64)
    effects /= by_outcome(pooled.points).sum()
    if rows.clusters is None:
        return Variances.of_pulls((effects if pairs.weights is None else effects * pairs.weights)[:, None], False)
    return Variances.of_pulls(jackknife_pulls(Clusters.of(pairs, rows.clusters), effects[None]), True)
