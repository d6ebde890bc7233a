"""A referral rule: the highest threshold on a risk whose sensitivity is provably at least a limit."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array, cached_property
from calibrant.data.arrays import numbered
from calibrant.data.predictions import Predictions
from calibrant.data.scored import Scored
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.selective import layout_referral
from calibrant.selective.certify import (
    BettingMartingale,
    betting_interval,
    clopper_pearson,
    gains,
    share_interval,
    short_threshold,
)
from calibrant.selective.counts import Counted, count_of
from calibrant.selective.rule import Deciding, DecisionRule

_MOST_UNITS = 1 << 40


@dataclass(frozen=True)
class Screening:
    """What a threshold does to some rows. With clusters, each that has an event counts equally in `sensitivity`."""

    n: int
    events: int
    events_missed: int
    referred: int
    sensitivity: float
    specificity: float


@dataclass(frozen=True)
class HeldOutScreening(Screening):
    """The same on rows that played no part in choosing it, with the 1 - delta interval of the sensitivity."""

    name: str | None
    low: float
    high: float
    verdict: Literal["confirmed", "consistent", "contradicted"]


@dataclass(frozen=True, repr=False)
class ReferralRule(Screening, Deciding, Result):
    """Refer a case when its risk >= `threshold`.

    With probability 1 - `delta`, the rule refers at least `min_sensitivity` of the events in new data of the same
    kind. The counts are as observed on the rows that chose it. Where there are too few events, `threshold` is None,
    every case is referred, and `events_needed` says how many events, or clusters with one, any threshold needs.
    """

    SCHEMA = "calibrant.referral/1"

    threshold: float | None
    min_sensitivity: float
    delta: float
    events_needed: int | None
    calibrator: str | None
    test: HeldOutScreening | None
    name: str | None
    columns: dict[str, str | list[str]]
    notes: tuple[str, ...]
    n_clusters: int | None
    left_out: dict[str, int]
    _cases: "Cases" = field(compare=False)
    _rule: DecisionRule = field(compare=False)

    def refer(self, probs: Any = None, **scores: Any) -> Any:
        """Whether each case is referred, from the model's own scores of the kind that chose the rule."""
        return self._rule.refer(probs, **scores)

    def _summary(self) -> Document:
        return layout_referral.summary(self)

    def _page(self) -> Document:
        return layout_referral.page(self)

    def _chart(self) -> Chart:
        return layout_referral.chart(self)


@dataclass(frozen=True, eq=False)
class Cases:
    """Each case's risk and whether it had the event; and each event's cluster, numbered among those that have one.

    With `counts`, each case stands for so many.
    """

    risks: Array
    is_event: Array
    clusters: Array | None
    counts: Array | None = None

    @classmethod
    def of(cls, given: Predictions | Scored | Counted, is_scored: bool) -> "Cases":
        """`is_scored` says that a confidence is a calibrated score, and so the probability of the outcome."""
        rows = given if isinstance(given, Predictions) else given.graded
        if not is_scored and rows.view != "positive-class":
            remedy = f"Give one event's probability or log-odds, or a {option('score')} that rises with its risk."
            raise InputError("a sensitivity needs each case's risk of one event", remedy, argument="min_sensitivity")
        if rows.by is not None:
            problem = "one threshold is set for all rows, and its sensitivity can be lower within a group"
            raise InputError(
                problem, "Leave out the groups, or give one group's rows at a time.", argument=rows.design.by_option
            )
        if rows.design.has_unequal_weights:
            problem = (
                "no sensitivity can be guaranteed from censored or weighted rows, since one unseen may outweigh all"
            )
            raise InputError(problem, "Give rows with known outcomes, whose events were sampled at one rate.")
        if isinstance(given, Counted):
            risks, _, is_event, counts = given.rows()
        else:
            risks = given.values if isinstance(given, Scored) else rows.pairs.values.astype(np.float64)
            is_event, counts = rows.pairs.outcomes != 0, None
        if not is_event.any():
            raise InputError(
                "no row has the event, so there is no sensitivity", "Give rows with events.", place=rows.name
            )
        clusters = None if rows.cluster is None else numbered(rows.cluster[is_event], "cluster")[1].astype(np.int64)
        return cls(risks, is_event, clusters, counts)

    @cached_property
    def event_risks(self) -> Array:
        return np.asarray(self.risks[self.is_event])

    @cached_property
    def event_weights(self) -> Array:
        if self.counts is not None:
            return np.asarray(self.counts[self.is_event])
        clusters = self.clusters
        return np.ones(len(self.event_risks)) if clusters is None else 1 / np.bincount(clusters)[clusters]

    @property
    def n_units(self) -> int:
        """The events, or the clusters that have one."""
        return round(float(self.event_weights.sum()))

    def missed(self, threshold: float) -> Array:
        """The share of each event, or of each cluster's events, that is not referred."""
        is_missed = (self.event_risks < threshold).astype(np.float64)
        return (
            is_missed
            if self.clusters is None
            else np.bincount(self.clusters, is_missed * self.event_weights).clip(0, 1)
        )

    def screening(self, threshold: float) -> Screening:
        is_referred = self.risks >= threshold
        chosen = np.ones_like(is_referred), self.is_event, self.is_event & ~is_referred, is_referred
        n, events, missed, referred = (count_of(own, self.counts) for own in chosen)
        specificity = (n - referred - missed) / (n - events) if n > events else math.nan
        share = missed / events if self.clusters is None else float(self.missed(threshold).mean())
        return Screening(n, events, missed, referred, 1 - share, specificity)


def highest_threshold(cases: Cases, min_sensitivity: float, delta: float, is_score: bool) -> float | None:
    """Misses only grow with the threshold, so no correction for the search is needed."""
    candidates, allowed = np.unique(cases.event_risks), 1 - min_sensitivity
    events, counts = count_of(cases.is_event, cases.counts), None if cases.counts is None else cases.event_weights

    def fails(threshold: float) -> bool:
        if cases.clusters is None:
            missed = count_of(cases.event_risks < threshold, counts)
            return bool(clopper_pearson(events - missed, missed, delta) > allowed)
        # Where large clusters miss more, the pooled events can be over the limit while the clusters' mean is not.
        is_over = np.mean(cases.event_risks < threshold) > allowed
        return bool(is_over) or not _bets_certify(cases.missed(threshold), 1, allowed, delta)

    if not (passed := bisect_left(candidates, True, key=fails)):
        return None
    threshold, below = float(candidates[passed - 1]), cases.risks[cases.risks < candidates[passed - 1]]
    return threshold if is_score else short_threshold(np.array([threshold, below.max(initial=-threshold)]), 0)


def _bets_certify(missed: Array, times: int, allowed: float, delta: float) -> bool:
    """On `times` copies of these clusters."""
    bettor = BettingMartingale.suited_to(times * len(missed), allowed, delta, clustered=True)
    growth = times * bettor.growth(gains(1 - missed, missed, allowed)).sum(axis=0)
    return bool(bettor.evidence(growth) >= -math.log(delta))


def events_needed(cases: Cases, min_sensitivity: float, delta: float) -> int:
    """How many events, or clusters with one, certify the threshold that misses none."""
    if cases.clusters is None:
        return math.ceil(math.log(delta) / math.log(min_sensitivity))
    sizes = range(1, _MOST_UNITS)
    return 1 + bisect_left(sizes, True, key=lambda n: _bets_certify(np.zeros(1), n, 1 - min_sensitivity, delta))


def held_out(cases: Cases, name: str | None, threshold: float, least: float, delta: float) -> HeldOutScreening:
    seen, missed = cases.screening(threshold), cases.missed(threshold)
    if cases.clusters is None:
        low, high = share_interval(seen.events_missed, seen.events - seen.events_missed, delta)
    else:
        low, high = betting_interval(missed, 1 - missed, least, delta)
    verdict: Any = "confirmed" if low >= least else "contradicted" if high < least else "consistent"
    return HeldOutScreening(**vars(seen), name=name, low=low, high=high, verdict=verdict)
