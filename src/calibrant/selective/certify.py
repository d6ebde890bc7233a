"""Answers that can be accepted or declined, and the widest threshold whose risk is provably under a limit.

The test is a betting martingale; docs/abstention-methods.md has the argument. An accepted right answer gains
limit / (1 - limit) times the stake, and a wrong one loses the stake. The bet is fair when the error rate is at the
limit, so if it is above, wealth reaches 1 / delta with chance at most delta.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Decimal
from typing import Any, NamedTuple

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, cached_property
from calibrant.data.arrays import numbered, rows_of_each
from calibrant.data.predictions import Predictions
from calibrant.data.rows import SATURATED, Pairs
from calibrant.data.scored import SIGNS, Scored
from calibrant.data.scores import rounded
from calibrant.selective.counts import Counted, count_of
from calibrant.stats.scoring import correct

_TOP_STAKE = 0.999
_LOG_RANGE = 600  # Beyond this, a wealth has long since passed or failed, and would overflow.

_BLOCK = 2048
_MOST_UNITS = 10**12
_MOST_LOG_ODDS = 1e9

# For clusters, thresholds are fixed in advance, strictest first, and testing may begin at any of the starts.
_GRID = np.array(
    [round(1 - m / 10**k, k) for k in range(6, 2, -1) for m in (1, 2, 5)] + [k / 100 for k in range(99, -1, -1)]
)
_IS_START = np.isin(_GRID, (0.999999, 0.9999, 0.999, 0.99, 0.95, 0.9, 0.8, 0.65, 0.5, 0))
_N_STARTS = int(_IS_START.sum())

_STEPS = 2**17


@dataclass(frozen=True, eq=False)
class Curve:
    """The distinct confidences, falling, with the weight of the rows at or above each and of the errors among them."""

    thresholds: Array
    accepted: Array
    errors: Array

    @property
    def coverages(self) -> Array:
        return np.asarray(self.accepted / self.accepted[-1])

    @property
    def risks(self) -> Array:
        return np.asarray(self.errors / self.accepted)

    def area(self) -> float:
        """The mean, over rows, of the risk at the row's own confidence. Tied rows share one risk."""
        return float((np.diff(self.accepted, prepend=0) * self.risks).sum() / self.accepted[-1])

    def least_area(self) -> float:
        """The area, were every right answer ranked above every wrong one."""
        risk = float(self.errors[-1] / self.accepted[-1])
        return risk + (1 - risk) * math.log1p(-risk) if risk < 1 else 1.0

    def rejection_ratio(self, n: int) -> float:
        """PRR: the share of a perfect ranking's gain over a random one, in mean accuracy over 1 to n answers kept.

        Errors are spread evenly over a tie, which is the mean over all the orders of its rows.
        """
        total, wrong = float(self.accepted[-1]), float(self.errors[-1])
        kept = np.arange(1, n + 1) * (total / n)
        is_plain = len(self.accepted) == n and np.array_equal(kept, self.accepted)
        errors = self.errors if is_plain else np.interp(kept, np.append(0, self.accepted), np.append(0, self.errors))
        last = kept[np.searchsorted(kept, total - wrong) :]
        ours, best = float((errors / kept).mean()), float((1 - (total - wrong) / last).sum()) / n
        return (wrong / total - ours) / gain if (gain := wrong / total - best) > 1e-12 else math.nan

    def coverage_and_risk(self, place: int) -> tuple[float, float]:
        return float(self.accepted[place] / self.accepted[-1]), float(self.errors[place] / self.accepted[place])


@dataclass(frozen=True, eq=False)
class Answers:
    """Each answer's confidence and whether it was right. Unweighted clusters each get a total weight of 1.

    A confidence that rounds to 1 is replaced by its log-odds. Those exceed 1, so the two make one rising scale.
    For a score on any scale, `pairs` has its ranks, and thresholds are on `sureness`, which is the score times `sign`.
    `is_event` marks a risk model's events. With `counts`, each answer stands for so many.
    """

    pairs: Pairs
    clusters: Array | None
    n_clusters: int | None
    is_weighted: bool
    is_event: Array | None = None
    sureness: Array | None = None
    sign: float = 1.0
    counts: Array | None = None

    @classmethod
    def of(cls, predictions: Predictions | Scored | Counted) -> "Answers":
        if isinstance(predictions, Counted):
            (values, is_right, events, counts), few = predictions.rows(), cls.of(predictions.graded)
            pairs = Pairs(values, is_right.astype(np.uint8), counts, few.pairs.precision)
            return cls(pairs, None, None, False, None if few.is_event is None else events, counts=counts)
        if isinstance(predictions, Scored):
            return replace(cls.of(predictions.ranked), sureness=predictions.sureness, sign=SIGNS[predictions.kind])
        if predictions.by is not None:
            problem = "one threshold is set for all rows, and its risk can be higher within a group"
            raise InputError(
                problem,
                "Leave out the groups, or give one group's rows at a time.",
                argument=predictions.design.by_option,
            )
        pairs, weights = predictions.pairs, predictions.weights
        is_weighted = predictions.design.has_unequal_weights
        weights, clusters, n_clusters = weights if is_weighted else None, None, None
        if predictions.cluster is not None:
            names, clusters = numbered(predictions.cluster, "cluster")
            n_clusters = len(names)
            if weights is None:
                weights = 1 / np.bincount(clusters)[clusters]
        values = answer_confidences(predictions)
        is_event = pairs.outcomes != 0 if predictions.view == "positive-class" else None
        if values is not pairs.values or weights is not pairs.weights:
            pairs = Pairs(values, correct(predictions).astype(np.uint8), weights, pairs.precision)
        return cls(pairs, clusters, n_clusters, is_weighted, is_event)

    @cached_property
    def curve(self) -> Curve:
        values, wrong, right = (column[::-1] for column in self.pairs.levels)
        errors = np.cumsum(wrong)
        values = values if self.sureness is None else np.unique(self.sureness)[::-1]
        return Curve(values, errors + np.cumsum(right), errors)

    def count(self, chosen: Array | None = None) -> int:
        """How many rows there are, or how many of them are chosen."""
        return count_of(np.ones(len(self.pairs), bool) if chosen is None else chosen, self.counts)

    def reaching(self, threshold: float) -> Array:
        """Which rows a threshold accepts."""
        return np.asarray((self.pairs.values if self.sureness is None else self.sureness) >= np.float64(threshold))

    def place(self, threshold: float) -> int:
        """Where on the curve the last confidence that reaches `threshold` stands."""
        return int(np.count_nonzero(self.curve.thresholds >= threshold)) - 1

    def cluster_shares(self, threshold: float) -> tuple[Array, Array]:
        """The part of each cluster that is accepted and right, and accepted and wrong."""
        assert self.clusters is not None and self.n_clusters is not None
        cells = 2 * self.clusters.astype(np.int64) + self.pairs.outcomes
        shares = np.bincount(cells, self.pairs.weights * self.reaching(threshold), 2 * self.n_clusters)
        return shares[1::2], shares[::2]


def answer_confidences(predictions: Predictions) -> Array:
    """What a threshold is held against, as `Answers` describes it."""
    pairs = predictions.pairs
    values = np.maximum(pairs.values, 1 - pairs.values) if predictions.view == "positive-class" else pairs.values
    if pairs.log_odds is not None and values.max() >= SATURATED:
        values = np.where(values < SATURATED, values, np.minimum(np.abs(pairs.log_odds), _MOST_LOG_ODDS))
    return values


def gains(right: Array, wrong: Array, limit: float) -> Array:
    """What a unit stake returns on a row, or on a cluster with these shares of right and wrong answers."""
    return np.asarray(right * (limit / (1 - limit)) - wrong)


@dataclass(frozen=True, eq=False)
class BettingMartingale:
    """A wealth of 1, divided among stakes that are chosen before any score or label is seen."""

    stakes: Array
    shares: Array

    @classmethod
    def suited_to(cls, n: float, limit: float, delta: float, clustered: bool) -> "BettingMartingale":
        """The stakes that grow fastest where n, n / 2, n / 4, ... accepted units only just suffice."""
        all_in = -math.log(delta) * (1 - limit) / limit  # With fewer units than this, stake everything.
        halvings = np.arange(math.ceil(math.log2(max(n / all_in, 1))) + 1)
        z = np.sqrt(2 * np.minimum(all_in * 2.0**halvings / n, 1))
        # Wide coverage is worth most. But clusters vary less than rows, by an unknown factor, and suit any stake.
        shares = (1.0 if clustered else 0.5) ** halvings
        return cls(np.minimum(z - z**2 / 6, _TOP_STAKE), shares / shares.sum())

    def growth(self, unit_gains: Array) -> Array:
        """[unit, stake]: the log of the factor by which each unit multiplies each stake's wealth."""
        return np.asarray(np.log1p(self.stakes[:, None] * unit_gains).T)  # Laid out for long loops.

    def evidence(self, total_growth: Array) -> Array:
        """The log of the whole wealth, from growth summed over units."""
        return np.asarray(np.log(np.exp(total_growth.clip(-_LOG_RANGE, _LOG_RANGE)) @ self.shares))


class Search(NamedTuple):
    """The certified threshold or, failing that, the most promising one whose observed risk is under the limit."""

    threshold: float | None
    is_certified: bool


def search_thresholds(answers: Answers, limit: float, delta: float) -> Search:
    if answers.clusters is None:
        return _search_rows(answers.curve, limit, delta, short_threshold if answers.sureness is None else _as_it_is)
    return _search_clusters(answers, limit, delta)


def _row_gains(limit: float) -> Array:
    """Of a right answer and of a wrong one."""
    return gains(np.array([1, 0]), np.array([0, 1]), limit)


def _search_rows(curve: Curve, limit: float, delta: float, threshold_at: Callable[[Array, int], float]) -> Search:
    """The wealth is a test of every threshold at once, so the lowest that passes is taken."""
    bettor, needed = BettingMartingale.suited_to(curve.accepted[-1], limit, delta, clustered=False), -math.log(delta)
    growth = bettor.growth(_row_gains(limit))
    # No stake's log wealth exceeds the chi-square statistic, which rules out most thresholds cheaply.
    margins = (limit * curve.accepted - curve.errors) / np.sqrt(curve.accepted)
    hopeful = np.flatnonzero(margins >= math.sqrt(needed * limit * (1 - limit)))
    for end in range(hopeful.size, 0, -_BLOCK):
        places = hopeful[max(end - _BLOCK, 0) : end]
        counts = np.column_stack([curve.accepted[places] - curve.errors[places], curve.errors[places]])
        if (passed := places[bettor.evidence(counts @ growth) >= needed]).size:
            return Search(threshold_at(curve.thresholds, int(passed[-1])), True)
    best = int(margins.argmax())
    return Search(threshold_at(curve.thresholds, best) if margins[best] > 0 else None, False)


def _as_it_is(falling: Array, place: int) -> float:
    return float(falling[place])


def short_threshold(falling: Array, place: int) -> float:
    """A short decimal just under a confidence, which accepts the same rows in any precision that holds them."""
    value = float(falling[place])
    halfway = (value + float(falling[place + 1])) / 2 if place + 1 < falling.size else -1.0
    cuts = (float(Decimal(repr(value)).quantize(Decimal(10) ** -digits, ROUND_DOWN)) for digits in range(2, 17))
    return next((cut for cut in cuts if cut > halfway), value)


def _search_clusters(answers: Answers, limit: float, delta: float) -> Search:
    """Walk down the grid. Each start adds its part of delta to a budget, which a pass keeps and a failure spends.

    The bets count clusters equally. Where large ones err more, a threshold can pass while the pooled rows are
    over the limit, and it is not taken.
    """
    grid = rounded(_GRID, answers.pairs.precision)
    entry = (grid.size - np.searchsorted(grid[::-1], answers.pairs.values, side="right")).astype(np.uint8)
    accepted, right = (np.cumsum(np.bincount(entry, own, grid.size)) for own in (None, answers.pairs.outcomes))
    evidence, is_within = _cluster_evidence(answers, entry, limit, delta), accepted - right <= limit * accepted
    budget, widest = 0.0, None
    for point in range(grid.size):
        budget += _IS_START[point] * delta / _N_STARTS
        if budget == 0 or evidence[point] < -math.log(budget):
            budget = 0.0
        elif is_within[point] and (widest is None or accepted[point] > accepted[widest]):
            widest = point
    if widest is not None:
        return Search(float(grid[widest]), True)
    starts = grid[_IS_START & is_within].tolist()
    margins = [_margin(gains(*answers.cluster_shares(start), limit), limit) for start in starts]
    return Search(starts[int(np.argmax(margins))] if max(margins, default=0) > 0 else None, False)


def _margin(unit_gains: Array, limit: float) -> float:
    """Roughly, the log wealth at the best stake; 0 where the bet loses."""
    total, spread = unit_gains.sum(), unit_gains @ unit_gains
    if total <= 1e-9 * limit:
        return 0.0
    stake = min(total / spread, 1)
    return float(stake * (total - stake * spread / 2))


def _cluster_evidence(answers: Answers, entry: Array, limit: float, delta: float) -> Array:
    """The log wealth at each threshold, betting once on each cluster. `entry` is the first that accepts each row."""
    pairs, clusters, n_clusters = answers.pairs, answers.clusters, answers.n_clusters
    assert clusters is not None and n_clusters is not None
    bettor = BettingMartingale.suited_to(n_clusters, limit, delta, clustered=True)
    row_gains = pairs.weights * gains(pairs.outcomes, 1.0 - pairs.outcomes, limit)
    cluster_gains, changes = np.zeros(n_clusters), np.zeros((_GRID.size, bettor.stakes.size))
    for point, rows in enumerate(rows_of_each(entry)):
        if rows.size:
            added = np.bincount(clusters[rows], row_gains[rows])
            moved = np.flatnonzero(added != 0)
            before = cluster_gains[moved]
            cluster_gains[moved] += added[moved]
            changes[point] = (bettor.growth(cluster_gains[moved]) - bettor.growth(before)).sum(axis=0)
    return bettor.evidence(np.cumsum(changes, axis=0))


def units_needed(answers: Answers, threshold: float, limit: float, delta: float) -> int | None:
    """How many rows, or clusters, would certify a threshold if more data looked just like these."""
    if answers.clusters is None:
        curve, place = answers.curve, answers.place(threshold)
        counts = np.array([curve.accepted[place] - curve.errors[place], curve.errors[place]])
        return _least_units(_row_gains(limit), counts / curve.accepted[-1], limit, delta, clustered=False)
    distinct, counts = np.unique(gains(*answers.cluster_shares(threshold), limit), return_counts=True)
    return _least_units(distinct, counts / counts.sum(), limit, delta, clustered=True)


def fewest_units(limit: float, delta: float, clustered: bool) -> int | None:
    """How many rows, or clusters, would certify a model that is never wrong."""
    return _least_units(_row_gains(limit)[:1], np.ones(1), limit, delta, clustered)


def _least_units(unit_gains: Array, frequencies: Array, limit: float, delta: float, clustered: bool) -> int | None:
    def suffice(n: int) -> bool:
        bettor = BettingMartingale.suited_to(n, limit, delta, clustered)
        level = delta / _N_STARTS if clustered else delta
        return bool(bettor.evidence(n * frequencies @ bettor.growth(unit_gains)) >= -math.log(level))

    enough = 1
    while not suffice(enough):
        if (enough := 2 * enough) > _MOST_UNITS:
            return None
    return bisect_left(range(enough), True, lo=enough // 2, key=suffice) if enough > 1 else 1


def risk_interval(answers: Answers, threshold: float, limit: float, delta: float) -> tuple[float, float]:
    """Each end is wrong with chance at most delta / 2. With clusters, the upper end is tightest near `limit`."""
    if answers.clusters is None:
        accepted = answers.reaching(threshold)
        right = answers.count(accepted & (answers.pairs.outcomes != 0))
        return share_interval(right, answers.count(accepted) - right, delta)
    return betting_interval(*answers.cluster_shares(threshold), limit, delta)


def share_interval(right: Any, wrong: Any, delta: float) -> tuple[Any, Any]:
    """Clopper and Pearson's, of the share that is wrong. It takes counts, or arrays of them."""
    return 1 - clopper_pearson(wrong, right, delta / 2), clopper_pearson(right, wrong, delta / 2)


def clopper_pearson(right: Any, wrong: Any, tail: float) -> Any:
    from scipy.special import betainccinv

    upper = np.where(right > 0, betainccinv(wrong + 1, right, tail), 1.0)
    return upper if upper.ndim else float(upper)


def betting_interval(right: Array, wrong: Array, near: float, delta: float) -> tuple[float, float]:
    """The same from each cluster's two shares. Its upper end is tightest `near` this share."""
    return 1 - _betting_bound(wrong, right, 1 - near, delta / 2), _betting_bound(right, wrong, near, delta / 2)


def _betting_bound(right: Array, wrong: Array, near: float, tail: float) -> float:
    """The least limit that the bets certify. The stakes stay fixed, so wealth only rises with the limit."""
    bettor = BettingMartingale.suited_to(right.size, near, tail, clustered=True)

    def certifies(step: int) -> bool:
        return bool(bettor.evidence(bettor.growth(gains(right, wrong, step / _STEPS)).sum(axis=0)) >= -math.log(tail))

    return bisect_left(range(_STEPS), True, key=certifies) / _STEPS
