"""What censored follow-up adds to a report: who was followed how long, and whether the weights can be trusted."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from calibrant._base.types import Array
from calibrant._base.wording import number, p_value, percent, plural
from calibrant.data.arrays import numbered
from calibrant.data.levels import name_of
from calibrant.data.predictions import Predictions
from calibrant.data.survival import CENSORED, COMPETING, EVENT, EVENT_FREE, FollowUp, RiskSets
from calibrant.evaluation.builder import Request
from calibrant.evaluation.findings import with_findings
from calibrant.evaluation.outcomes import OutcomePart, with_outcome
from calibrant.evaluation.parts import Finding
from calibrant.evaluation.report import Report
from calibrant.output.document import Block, Section, Table
from calibrant.stats.intervals import student_quantile
from calibrant.stats.residual_tests import chi_square_tail
from calibrant.stats.risk import Coefficient
from calibrant.stats.totals import ratio

_FEW_FOLLOWED = 20
_OTHER_UNITS = 10  # Times in months, beside a horizon in years, run at least this many times as far.
_TELLING = 0.01  # The level at which censoring is said to follow the risk.


@dataclass(frozen=True)
class SurvivalPart(OutcomePart):
    """How things stand at the horizon. The four counts add up to `n`.

    Attributes:
        censored: Those whose follow-up ended before the horizon, with no event.
        event_free: Those who were followed to the horizon, with no event.
        observed: The event's cumulative incidence: Aalen and Johansen's or, with no competing event, 1 - Kaplan-Meier.
        expected: The mean risk of all, the censored too. After a recalibration, the weighted mean of the others.
        censoring_p_value: Of the hypothesis that censoring does not depend on the predicted risk.
    """

    KEY = "survival"

    horizon: float
    n: int
    events: int
    competing: int
    censored: int
    event_free: int
    observed: float
    expected: float
    observed_over_expected: float
    censoring_p_value: float | None
    _longest: float
    _is_by_group: bool
    _is_sampled: bool

    def rows_words(self) -> str:
        return f"{plural(self.n, 'row')} with {plural(self.events, 'event')} by time {self.horizon:g}"

    def section(self, report: Report, in_full: bool) -> Section:
        estimator = "Aalen-Johansen" if self.competing else "1 - Kaplan-Meier"
        rows = [
            ("Observed risk", percent(self.observed), f"{estimator}; {percent(self.expected)} expected"),
            ("O/E", number(self.observed_over_expected, 2), "over the mean risk of all, the censored too"),
            ("Events", f"{self.events:,}", ""),
            *[("Competing events", f"{self.competing:,}", "counted as no event")] * bool(self.competing),
            ("Followed, no event", f"{self.event_free:,}", ""),
            ("Censored earlier", f"{self.censored:,}", "their weight passes to those followed longer"),
        ]
        blocks: list[Block] = [Table(None, rows, "lrl")]
        if in_full:
            blocks.append(
                "Each row whose outcome is known weighs 1 over the chance of having been followed that long, and the "
                "tables count those rows. This is right if censoring says nothing of the outcome"
                f"{' within each group' * self._is_by_group}. The slope is that of a weighted logistic regression, "
                "which differs from a Cox model's, and the AUROC is of events by the horizon against all others."
            )
        return Section(f"Follow-up to time {self.horizon:g}", blocks)

    def methods(self) -> str:
        text = f"the outcome was the event by time {self.horizon:g}"
        if self.competing:
            text += f", with {plural(self.competing, 'competing event')} counted as non-events"
        text += ", and sampling weights were applied" * self._is_sampled
        if not self.censored:
            return f"{text}; no follow-up was censored before that time."
        return (
            f"{text}; follow-up was censored earlier for {self.censored:,}, so all measures, including the logistic "
            "calibration slope, were weighted by the inverse probability of remaining uncensored, from a Kaplan-Meier "
            f"estimate{' within each group' * self._is_by_group} that assumes independent censoring, and intervals "
            "treat these weights as known; O/E is the estimated cumulative incidence over the mean risk of all rows."
        )

    def findings(self) -> Iterator[Finding]:
        if self.observed < self.expected / 2 and _OTHER_UNITS * self.horizon < self._longest < math.inf:
            text = f"Check that the horizon, {self.horizon:g}, is in the units of the times"
            yield Finding("horizon-units", f"{text}, which run to {self._longest:g}.")
        if self.censoring_p_value is not None and self.censoring_p_value < _TELLING:
            yield Finding(
                "censoring-follows-risk",
                f"Censoring depends on the predicted risk ({p_value(self.censoring_p_value)}), so these figures may "
                "be biased. Group the rows by bands of risk: the weights are then estimated within each band.",
            )
        if self.event_free < min(_FEW_FOLLOWED, self.censored):
            yield Finding(
                "few-followed",
                f"Only {self.event_free:,} were followed to time {self.horizon:g} with no event, and they stand for "
                f"most of the {self.censored:,} who were censored. An earlier horizon would give steadier figures.",
            )


@with_outcome.register
def _with_follow_up(follow_up: FollowUp, rows: Predictions, request: Request, report: Report) -> Report:
    weights, known = None, follow_up.state != CENSORED
    if np.array_equal(follow_up.risk[known], rows.pairs.values):  # They differ after a recalibration.
        weights = np.zeros(len(known))
        weights[known] = 1 if rows.weights is None else rows.weights
    groups = dict(report.groups)
    for value, own in follow_up.strata() if follow_up.groups is not None else ():
        if (name := name_of(value)) in groups:
            groups[name] = _with_part(groups[name], follow_up.take(own), None if weights is None else weights[own])
    report = _with_part(replace(report, groups=groups), follow_up, weights)
    assert report.survival is not None
    return replace(report, findings=(*report.findings[:1], *report.survival.findings(), *report.findings[1:]))


def _with_part(report: Report, follow_up: FollowUp, weights: Array | None) -> Report:
    """`weights` are everyone's, with 0 for the censored; or None, if the report is not of the follow-up's risks."""
    counts = np.bincount(follow_up.state, minlength=4)[[EVENT, COMPETING, CENSORED, EVENT_FREE]].tolist()
    events, competing, censored, event_free = counts
    expected = report.mean_confidence
    if weights is not None:
        expected = float(np.average(follow_up.risk.astype(np.float64), weights=follow_up.weights))
        report = _with_ratio_to(expected, follow_up, weights, report) if censored and expected else report
    part = SurvivalPart(
        follow_up.horizon,
        len(follow_up.state),
        events,
        competing,
        censored,
        event_free,
        report.observed_rate,
        expected,
        report.observed_rate / expected if expected else math.nan,
        _censoring_p_value(follow_up),
        _longest=follow_up.longest,
        _is_by_group=follow_up.groups is not None,
        _is_sampled=follow_up.weights is not None,
    )
    return with_findings(part.added_to(report))


def _with_ratio_to(expected: float, follow_up: FollowUp, weights: Array, report: Report) -> Report:
    """The report with O/E as it is published for survival models, where E takes in the censored rows too."""
    if (unbinned := report.unbinned) is None or (risk := unbinned.risk) is None or not risk.observed_over_expected:
        return report
    observed, low, high = report.observed_rate, None, None
    if risk.observed_over_expected.low is not None:
        # Each person's pull on log O - log E.
        pulls = (1 - follow_up.risk / expected) * (1.0 if follow_up.weights is None else follow_up.weights)
        pulls += weights * ((follow_up.state == EVENT) / observed - 1)
        if follow_up.cluster is not None:
            pulls = np.bincount(numbered(follow_up.cluster, "cluster")[1], pulls).astype(np.float64)
        units = min(len(pulls), report.effective_n)
        t = student_quantile((1 - report.settings.confidence_level) / 2, units - 1)
        margin = t * math.sqrt(float(pulls @ pulls) * units / (units - 1)) / float(weights.sum())
        low, high = (observed / expected * math.exp(sign * margin) for sign in (-1, 1))
    risk = replace(risk, observed_over_expected=Coefficient(observed / expected, low, high))
    return replace(report, unbinned=replace(unbinned, risk=risk))


def _censoring_p_value(follow_up: FollowUp) -> float | None:
    """The log-rank test for a trend in the hazard of censoring over the ranks of the risk, within groups."""
    places, sizes = np.unique(follow_up.risk, return_inverse=True, return_counts=True)[1:]
    ranks = (np.cumsum(sizes) - sizes / 2)[places] / len(places) - 0.5
    score = variance = 0.0
    for _, rows in follow_up.strata():
        sets = RiskSets.of(follow_up, rows)
        (lost, at_risk), (of_lost, first), (_, second) = (sets.sums(ranks[rows] ** power) for power in range(3))
        mean = ratio(first, at_risk)
        score += float(of_lost.sum() - lost @ mean)
        variance += float(
            (lost * ratio(at_risk - lost, (at_risk - 1).clip(min=0))) @ (ratio(second, at_risk) - mean**2)
        )
    return chi_square_tail(score**2 / variance, 1) if variance > 1e-9 else None
