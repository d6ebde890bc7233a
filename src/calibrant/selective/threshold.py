"""When to abstain: the risk-coverage curve, and a threshold with a guarantee."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Unpack, overload

import numpy as np

from calibrant._base.errors import InputError, by_route, check_fraction, option, takes
from calibrant._base.types import Array, View
from calibrant.data.design import cluster_numbers
from calibrant.data.multilabel import MultiLabel, single_label
from calibrant.data.predictions import Inputs, Predictions, are_other_origins, as_predictions, fingerprint, row_keys
from calibrant.data.scored import Scored, ScoreKind, given_score
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.recalibration.calibrator import Calibrator, in_fitted_view
from calibrant.recalibration.scores import ScoreCalibrator, check_score_kind
from calibrant.selective import layout, referral
from calibrant.selective.certify import Answers, Curve, fewest_units, risk_interval, search_thresholds, units_needed
from calibrant.selective.counts import Counted
from calibrant.selective.referral import ReferralRule
from calibrant.selective.rule import Deciding, DecisionRule, check_unseen

Verdict = Literal["confirmed", "consistent", "contradicted", "nothing accepted"]
Weighting = Literal["rows", "clusters", "weights"]
Rows = Predictions | Scored | Counted

_FEW_LEVELS = 3
_MOST_STEPS = 1 << 21  # Of coverage, at which the PRR of counted rows is worked out.
_IN_SAMPLE = "These rows also fitted their calibrator, so the guarantee may not hold. Choose the rule on other rows."


@dataclass(frozen=True)
class Point:
    """Accepting confidence >= `threshold` answers `coverage` of the cases, and `risk` of those are wrong."""

    threshold: float
    coverage: float
    risk: float


@dataclass(frozen=True)
class Selection(Point):
    """A point with its counts of rows. Of a risk model's `events`, those missed are accepted as no event."""

    accepted: int
    errors: int
    events: int | None
    events_missed: int | None


@dataclass(frozen=True)
class HeldOut(Selection):
    """A rule on rows that played no part in choosing it, with the 1 - delta interval of its risk."""

    name: str | None
    n: int
    n_clusters: int | None
    left_out: dict[str, int]
    notes: tuple[str, ...]
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class Shortfall:
    """Why nothing was certified.

    Attributes:
        closest: The most promising threshold, if any has an observed risk under the limit.
        rows_needed: How many rows would certify `closest`, if more data looked just like these.
        clusters_needed: The same in clusters.
        fewest: How many rows, or clusters, would certify a model that is never wrong.
    """

    closest: Selection | None
    rows_needed: int | None
    clusters_needed: int | None
    fewest: int | None


@dataclass(frozen=True, repr=False)
class RiskCoverage(Result):
    """The error rate among accepted answers against the share accepted, as observed and with no guarantee.

    `points` has the first threshold to reach each whole percent of coverage; `thresholds`, `coverages` and
    `risks` have them all. `weighting` says what counts equally. `prr` is the prediction rejection ratio: 1 for a
    perfect ranking and 0 for a random one. With a `score_kind`, thresholds are on that score's own scale.
    """

    SCHEMA = "calibrant.risk-coverage/1"

    name: str | None
    source: str | None
    columns: dict[str, str | list[str]]
    notes: tuple[str, ...]
    n: int
    n_clusters: int | None
    left_out: dict[str, int]
    view: View
    score_kind: ScoreKind | None
    calibrator: str | None
    weighting: Weighting
    error_rate: float
    aurc: float
    excess_aurc: float
    prr: float
    points: tuple[Point, ...]
    _curve: Curve = field(compare=False)

    @property
    def thresholds(self) -> Array:
        return self._curve.thresholds * (-1 if self.score_kind == "uncertainty" else 1)

    @property
    def coverages(self) -> Array:
        return self._curve.coverages

    @property
    def risks(self) -> Array:
        return self._curve.risks

    def _summary(self) -> Document:
        return layout.curve_summary(self)

    def _page(self) -> Document:
        return layout.curve_page(self)

    def _chart(self) -> Chart:
        return layout.curve_chart(self)


@dataclass(frozen=True, repr=False)
class Rule(Deciding, Result):
    """Accept an answer when its confidence >= `threshold`, and abstain otherwise.

    With a calibrator, that is the calibrated confidence. Without one, an `uncertainty` must be <= `threshold`.
    Where logits make confidences round to 1, a threshold above 1 is on their log-odds, ln(c / (1 - c)).
    With probability 1 - `delta`, the rule's risk on new data of the same kind is at most `max_risk`.
    `coverage`, `risk`, `accepted` and `errors` are as observed on the rows that chose it. Where nothing
    is certified, `threshold` and `risk` are None, `coverage` is 0, and `shortfall` says what it would take.
    Of a risk model's `events`, `events_missed` were accepted as no event.
    """

    SCHEMA = "calibrant.threshold/1"

    threshold: float | None
    coverage: float
    risk: float | None
    accepted: int
    errors: int
    events: int | None
    events_missed: int | None
    max_risk: float
    delta: float
    shortfall: Shortfall | None
    test: HeldOut | None
    curve: RiskCoverage
    _rule: DecisionRule = field(compare=False)

    def _summary(self) -> Document:
        return layout.rule_summary(self)

    def _page(self) -> Document:
        return layout.rule_page(self)

    def _chart(self) -> Chart:
        return layout.rule_chart(self)


@takes(Inputs)
def risk_coverage(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    score: Any = None,
    uncertainty: Any = None,
    calibrator: Calibrator | None = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    **inputs: Unpack[Inputs],
) -> RiskCoverage:
    """The risk-coverage curve: the risk at every threshold on the confidence in the answer.

    One probability p answers "positive" above 0.5, with confidence max(p, 1 - p). Rows count by
    `sample_weight`; failing that, each `cluster` counts equally, as in `select_threshold`, which describes
    `score`, `uncertainty` and `calibrator`.

    Returns:
        A `RiskCoverage`, with the `aurc` and the `prr`, and `thresholds`, `coverages` and `risks` as arrays.

    >>> risk_coverage([1, 1, 0, 0], confidence=[0.9, 0.8, 0.7, 0.6]).risks.round(2).tolist()
    [0.0, 0.0, 0.33, 0.5]
    """
    design = {"sample_weight": sample_weight, "by": by, "cluster": cluster, **inputs}
    given = _given(y, score, uncertainty, probs=probs, logits=logits, confidence=confidence, **design)
    rows = calibrated(given, calibrator)
    return curve_of(rows, Answers.of(rows), calibrator)


class _Keywords(Inputs, total=False):
    logits: Any
    confidence: Any
    score: Any
    uncertainty: Any
    calibrator: Calibrator | None
    sample_weight: Any
    by: Any
    cluster: Any
    delta: float
    test: Predictions | MultiLabel | Scored | None


@overload
def select_threshold(y: Any, probs: Any = None, *, max_risk: float, **keywords: Unpack[_Keywords]) -> Rule: ...
@overload
def select_threshold(
    y: Any, probs: Any = None, *, min_sensitivity: float, **keywords: Unpack[_Keywords]
) -> ReferralRule: ...
@takes(Inputs)
def select_threshold(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    score: Any = None,
    uncertainty: Any = None,
    calibrator: Calibrator | None = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    max_risk: float | None = None,
    min_sensitivity: float | None = None,
    delta: float = 0.05,
    test: Predictions | MultiLabel | Scored | None = None,
    **inputs: Unpack[Inputs],
) -> Rule | ReferralRule:
    """Find a threshold with a guarantee: on the error rate of accepted answers, or on the share of events referred.

    Args:
        y: Labels; whether each answer was right, with `confidence=` or a score; or what `read` gives.
        probs: Probabilities, (n, K) or (n,). Or pass `logits=` or `confidence=`. `max_risk` thresholds the
            confidence in the answer: the top probability, or max(p, 1 - p) for one probability p.
        score, uncertainty: A ranking on any scale. A higher score is surer, and a higher uncertainty less sure.
        calibrator: One that was fitted on other rows. The threshold is on its outputs, and the rule carries it.
        max_risk: The highest error rate allowed among accepted answers.
        min_sensitivity: In place of that, the least share of events whose risk must reach the threshold.
        delta: The chance allowed that the rule breaks its limit.
        test: Other rows, on which to check the rule.
        cluster: What makes rows dependent. Each cluster then counts equally.
        sample_weight, by: Unequal weights and groups are refused, since the guarantee would not hold for them.
        **inputs: As in `Predictions`.

    Returns:
        A `Rule` or a `ReferralRule`, with `accept` and `save`. Its `threshold` is None if none can be certified.

    >>> correct, confidence = [1] * 500 + [0] * 500, [0.9] * 500 + [0.6] * 500
    >>> rule = select_threshold(correct, confidence=confidence, max_risk=0.05)
    >>> rule.threshold, rule.coverage, rule.accept(confidence=0.7)
    (0.9, 0.5, False)
    """
    limit, delta = checked_limit(max_risk, min_sensitivity, delta), float(delta)
    design = {"sample_weight": sample_weight, "by": by, "cluster": cluster, **inputs}
    given = _given(y, score, uncertainty, probs=probs, logits=logits, confidence=confidence, **design)
    if max_risk is None and isinstance(given, Scored) and (given.kind == "uncertainty" or given.is_of_answers):
        remedy = f"Give the events themselves, and a {option('score')} that rises with their risk."
        raise InputError("how sure an answer is says no risk of an event", remedy, argument="min_sensitivity")
    rows, tested = calibrated(given, calibrator), None
    check_unseen(calibrator, given)
    if test is not None:
        check_alike(test := single_label(test) if isinstance(test, MultiLabel) else test, given)
        tested = calibrated(test, calibrator)
        check_unseen(calibrator, test)
    rule = DecisionRule.on(given, calibrator, "refer" if max_risk is None else "accept", None, limit, delta)
    return certified(rule, rows, tested)


def certified(rule: DecisionRule, rows: Rows, test: Rows | None) -> Rule | ReferralRule:
    """The rule with its threshold, from rows that have been through its calibrator."""
    return (_referral if rule.action == "refer" else _abstention)(rule, rows, test)


def checked_limit(max_risk: float | None, min_sensitivity: float | None, delta: float) -> float:
    if (max_risk is None) == (min_sensitivity is None):
        raise InputError("a rule needs one limit", f"Pass either {option('max_risk')} or {option('min_sensitivity')}.")
    name, limit = ("min_sensitivity", min_sensitivity) if max_risk is None else ("max_risk", max_risk)
    check_fraction(name, limit)
    check_fraction("delta", delta)
    return float(limit or 0)


def _given(y: Any, score: Any, uncertainty: Any, **inputs: Any) -> Predictions | Scored:
    return given_score(y, score, uncertainty, **inputs) or as_predictions(y, **inputs)


def _graded(rows: Rows) -> Predictions:
    return rows if isinstance(rows, Predictions) else rows.graded


def calibrated(rows: Predictions | Scored, calibrator: Calibrator | None) -> Predictions | Scored:
    if calibrator is None:
        return rows
    if not isinstance(calibrator, Calibrator):
        raise InputError("it is not a calibrator", "Give what fit_calibrator or load returns.", argument="calibrator")
    if calibrator.groups is not None:
        raise calibrator.groups.not_carried()
    if isinstance(calibrator, ScoreCalibrator):
        return calibrator.apply(rows)
    check_score_kind(None, rows.kind if isinstance(rows, Scored) else None)
    mapped = calibrator.apply(_graded(rows))  # It checks the scores, even if it then leaves them as they are.
    return in_fitted_view(calibrator, _graded(rows)) if calibrator.method == "none" else mapped


def _notes(rows: Predictions, calibrator: Calibrator | None) -> tuple[str, ...]:
    return (_IN_SAMPLE, *rows.notes) if rows.design.is_in_sample and calibrator is None else rows.notes


def _abstention(rule: DecisionRule, rows: Rows, test: Rows | None) -> Rule:
    answers, max_risk, delta = _unweighted_answers(rows), rule.limit, rule.delta
    if answers.clusters is not None and answers.sureness is not None:
        problem = "with clusters the thresholds are fixed in advance, which a score's unknown scale does not allow"
        raise InputError(problem, f"Fit a calibrator on other rows, and pass it with {option('calibrator')}.")
    threshold, is_certified = search_thresholds(answers, max_risk, delta)
    common: dict[str, Any] = {"max_risk": max_risk, "delta": delta}
    common["curve"] = curve_of(rows, answers, rule.calibrator)
    if threshold is None or not is_certified:
        shortfall, nothing = _shortfall(answers, threshold, max_risk, delta), _selection(answers, math.inf)
        events = nothing.events, nothing.events_missed
        return Rule(None, 0.0, None, 0, 0, *events, shortfall=shortfall, test=None, _rule=rule, **common)
    found = _selection(answers, threshold)
    held_out = None if test is None else _held_out(test, threshold, max_risk, delta)
    rule = replace(rule, threshold=found.threshold)
    return Rule(**vars(found), shortfall=None, test=held_out, _rule=rule, **common)


def _referral(rule: DecisionRule, rows: Rows, test: Rows | None) -> ReferralRule:
    least, delta, is_scored, graded = rule.limit, rule.delta, rule.score_kind is not None, _graded(rows)
    cases, tested = referral.Cases.of(rows, is_scored), None
    threshold = referral.highest_threshold(cases, least, delta, isinstance(rows, Scored))
    if test is not None and threshold is not None:
        tested = referral.held_out(referral.Cases.of(test, is_scored), _graded(test).name, threshold, least, delta)
    return ReferralRule(
        **vars(cases.screening(-math.inf if threshold is None else threshold)),
        threshold=threshold,
        min_sensitivity=least,
        delta=delta,
        events_needed=referral.events_needed(cases, least, delta) if threshold is None else None,
        calibrator=None if rule.calibrator is None else rule.calibrator.describe(),
        test=tested,
        name=graded.name,
        columns=graded.columns,
        notes=_notes(graded, rule.calibrator),
        n_clusters=cluster_numbers(graded.cluster)[1],
        left_out=dict(graded.left_out),
        _cases=cases,
        _rule=replace(rule, threshold=threshold),
    )


def _unweighted_answers(predictions: Rows) -> Answers:
    answers = Answers.of(predictions)
    if answers.is_weighted:
        problem = "no risk can be guaranteed from censored or weighted rows, since an unseen row may outweigh them all"
        remedy = "Give a sample that needs no weights. The risk-coverage curve alone takes them"
        how = by_route("see risk_coverage", f"leave out {option('max_risk')}")
        raise InputError(problem, f"{remedy}: {how}.")
    return answers


def check_alike(tested: Predictions | Scored, given: Predictions | Scored, are_same: bool | None = None) -> None:
    """`are_same` is given where these are only the first of the rows."""
    if not isinstance(tested, (Predictions, Scored)):
        raise InputError("it must be a Predictions", "Build one with Predictions(...) or read(...).", argument="test")
    check_score_kind(*(rows.kind if isinstance(rows, Scored) else None for rows in (given, tested)))
    test, chosen_on = (rows.ranked if isinstance(rows, Scored) else rows for rows in (tested, given))
    for what, ours, theirs in (
        ("view", chosen_on.view, test.view),
        ("number of classes", chosen_on.n_classes, test.n_classes),
    ):
        if ours != theirs:
            raise InputError(f"its {what} is {theirs}, not {ours}", "Give the same model's scores.", argument="test")
    if are_other_origins(test.origin, chosen_on.origin):
        problem = f"its source of confidence is {test.source}, not {chosen_on.source}"
        raise InputError(problem, f"Read both with {option('source')}.", argument="test")
    if _are_same_rows(test, chosen_on, are_same):
        raise InputError("the rows that choose a rule cannot test it", "Give other rows.", argument="test")
    if (test.cluster is None) != (chosen_on.cluster is None):
        raise InputError("only one of the two sets has clusters", "Give them for both.", argument="test")


def _are_same_rows(first: Predictions, second: Predictions, is_same: bool | None) -> bool:
    """In any order. Other rows could match by chance only if their confidences took few values."""
    if is_same is None:
        is_same = len(first) == len(second) and fingerprint(row_keys(first)) == fingerprint(row_keys(second))
    return is_same and len(first.pairs.levels.values) > _FEW_LEVELS


def curve_of(rows: Rows, answers: Answers, calibrator: Calibrator | None) -> RiskCoverage:
    curve, predictions = answers.curve, _graded(rows)
    area, total = curve.area(), curve.accepted[-1]
    places = np.searchsorted(curve.accepted, np.arange(1, 100) * (total / 100 * (1 - 1e-11)))
    places = np.unique(np.append(places, curve.accepted.size - 1))
    return RiskCoverage(
        name=predictions.name,
        source=predictions.source,
        columns=predictions.columns,
        notes=_notes(predictions, calibrator),
        n=answers.count(),
        n_clusters=answers.n_clusters,
        left_out=dict(predictions.left_out),
        view=predictions.view,
        score_kind=rows.kind if isinstance(rows, Scored) else None,
        calibrator=None if calibrator is None else calibrator.describe(),
        weighting="weights" if answers.is_weighted else "rows" if answers.clusters is None else "clusters",
        error_rate=float(curve.errors[-1] / total),
        aurc=area,
        excess_aurc=max(area - curve.least_area(), 0.0),
        prr=curve.rejection_ratio(len(predictions) if answers.counts is None else min(answers.count(), _MOST_STEPS)),
        points=tuple(
            Point(answers.sign * float(curve.thresholds[place]), *curve.coverage_and_risk(place)) for place in places
        ),
        _curve=curve,
    )


def _selection(answers: Answers, threshold: float) -> Selection:
    accepted = answers.reaching(threshold)
    count, right = answers.count(accepted), answers.count(accepted & (answers.pairs.outcomes != 0))
    observed = answers.curve.coverage_and_risk(answers.place(threshold)) if count else (0.0, math.nan)
    events: tuple[int | None, int | None] = None, None
    if (is_event := answers.is_event) is not None:
        events = answers.count(is_event), answers.count(is_event & accepted & (answers.pairs.outcomes == 0))
    return Selection(answers.sign * threshold, *observed, count, count - right, *events)


def _shortfall(answers: Answers, threshold: float | None, max_risk: float, delta: float) -> Shortfall:
    closest = None if threshold is None else _selection(answers, threshold)
    fewest = fewest_units(max_risk, delta, answers.clusters is not None)
    units = None if threshold is None else units_needed(answers, threshold, max_risk, delta)
    if units is None or answers.n_clusters is None:
        return Shortfall(closest, units, None, fewest)
    return Shortfall(closest, math.ceil(units * len(answers.pairs) / answers.n_clusters), units, fewest)


def _held_out(rows: Rows, threshold: float, max_risk: float, delta: float) -> HeldOut:
    answers, test = _unweighted_answers(rows), _graded(rows)
    selection = _selection(answers, threshold)
    low, high = risk_interval(answers, threshold, max_risk, delta)
    verdict: Verdict = "confirmed" if high <= max_risk else "contradicted" if low > max_risk else "consistent"
    return HeldOut(
        **vars(selection),
        name=test.name,
        n=answers.count(),
        n_clusters=answers.n_clusters,
        left_out=dict(test.left_out),
        notes=test.notes,
        low=low,
        high=high,
        verdict=verdict if selection.accepted else "nothing accepted",
    )
