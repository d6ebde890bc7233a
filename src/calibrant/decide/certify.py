"""The widest threshold whose risk is provably under a limit, and how much data it would take where there is none."""

import math
from bisect import bisect_left
from decimal import ROUND_DOWN, Decimal
from typing import NamedTuple

import numpy as np

from calibrant.decide.answers import Answers, Curve
from calibrant.decide.bets import Bettor, gains
from calibrant.kernels.jit import Array
from calibrant.predictions.scores import rounded

_BLOCK = 2048
_MOST_UNITS = 10**12

# For clusters, thresholds are fixed in advance, strictest first, and testing may begin at any of the starts.
_GRID = np.array(
    [round(1 - m / 10**k, k) for k in range(6, 2, -1) for m in (1, 2, 5)] + [k / 100 for k in range(99, -1, -1)]
)
_IS_START = np.isin(_GRID, (0.999999, 0.9999, 0.999, 0.99, 0.95, 0.9, 0.8, 0.65, 0.5, 0))
_N_STARTS = int(_IS_START.sum())


class Search(NamedTuple):
    """The certified threshold or, failing that, the most promising one whose observed risk is under the limit."""

    threshold: float | None
    is_certified: bool


def search(answers: Answers, limit: float, delta: float) -> Search:
    if answers.clusters is None:
        return _search_rows(answers.curve, limit, delta)
    return _search_clusters(answers, limit, delta)


def _row_gains(limit: float) -> Array:
    """Of a right answer and of a wrong one."""
    return gains(np.array([1, 0]), np.array([0, 1]), limit)


def _search_rows(curve: Curve, limit: float, delta: float) -> Search:
    """The wealth is a test of every threshold at once, so the lowest that passes is taken."""
    bettor, needed = Bettor.suited_to(curve.accepted[-1], limit, delta, clustered=False), -math.log(delta)
    growth = bettor.growth(_row_gains(limit))
    # No stake's log wealth exceeds the chi-square statistic, which rules out most thresholds cheaply.
    margins = (limit * curve.accepted - curve.errors) / np.sqrt(curve.accepted)
    hopeful = np.flatnonzero(margins >= math.sqrt(needed * limit * (1 - limit)))
    for end in range(hopeful.size, 0, -_BLOCK):
        places = hopeful[max(end - _BLOCK, 0) : end]
        counts = np.column_stack([curve.accepted[places] - curve.errors[places], curve.errors[places]])
        if (passed := places[bettor.evidence(counts @ growth) >= needed]).size:
            return Search(_short_threshold(curve.thresholds, int(passed[-1])), True)
    best = int(margins.argmax())
    return Search(_short_threshold(curve.thresholds, best) if margins[best] > 0 else None, False)


def _short_threshold(falling: Array, place: int) -> float:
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
    evidence, is_within = (
        _cluster_evidence(answers, entry, accepted, limit, delta),
        accepted - right <= limit * accepted,
    )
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


def _cluster_evidence(answers: Answers, entry: Array, accepted: Array, limit: float, delta: float) -> Array:
    """The log wealth at each threshold, betting once on each cluster. `entry` is the first that accepts each row."""
    pairs, clusters, n_clusters = answers.pairs, answers.clusters, answers.n_clusters
    assert clusters is not None and n_clusters is not None
    bettor = Bettor.suited_to(n_clusters, limit, delta, clustered=True)
    row_gains = pairs.weights * gains(pairs.outcomes, 1.0 - pairs.outcomes, limit)
    cluster_gains, changes = np.zeros(n_clusters), np.zeros((accepted.size, bettor.stakes.size))
    for point, rows in enumerate(np.split(np.argsort(entry, kind="stable"), accepted[:-1])):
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
        bettor = Bettor.suited_to(n, limit, delta, clustered)
        level = delta / _N_STARTS if clustered else delta
        return bool(bettor.evidence(n * frequencies @ bettor.growth(unit_gains)) >= -math.log(level))

    enough = 1
    while not suffice(enough):
        if (enough := 2 * enough) > _MOST_UNITS:
            return None
    return bisect_left(range(enough), True, lo=enough // 2, key=suffice) if enough > 1 else 1
