"""When to abstain: the risk-coverage curve, and a threshold with a guarantee."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

import numpy as np

from calibrant._base.errors import InputError, by_route, check_fraction, option, takes
from calibrant._base.types import Array, View
from calibrant.data.multilabel import MultiLabel, single_label
from calibrant.data.predictions import Inputs, Predictions, are_other_origins, as_predictions, fingerprint, row_keys
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.selective import layout
from calibrant.selective.certify import Answers, Curve, fewest_units, risk_interval, search_thresholds, units_needed

Verdict = Literal["confirmed", "consistent", "contradicted", "nothing accepted"]
Weighting = Literal["rows", "clusters", "weights"]

_FEW_LEVELS = 3


@dataclass(frozen=True)
class Point:
    """Accepting confidence >= `threshold` answers `coverage` of the cases, and `risk` of those are wrong."""

    threshold: float
    coverage: float
    risk: float


@dataclass(frozen=True)
class Selection(Point):
    """A point with its counts of rows."""

    accepted: int
    errors: int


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
    `risks` have them all. `weighting` says what counts equally.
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
    weighting: Weighting
    error_rate: float
    aurc: float
    excess_aurc: float
    points: tuple[Point, ...]
    _curve: Curve = field(compare=False)

    @property
    def thresholds(self) -> Array:
        return self._curve.thresholds.copy()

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
class Rule(Result):
    """Accept an answer when its confidence >= `threshold`, and abstain otherwise.

    Where logits make confidences round to 1, a threshold above 1 is on their log-odds, ln(c / (1 - c)).
    With probability 1 - `delta`, the rule's risk on new data of the same kind is at most `max_risk`.
    `coverage`, `risk`, `accepted` and `errors` are as observed on the rows that chose it. Where nothing
    is certified, `threshold` and `risk` are None, `coverage` is 0, and `shortfall` says what it would take.
    """

    SCHEMA = "calibrant.threshold/1"

    threshold: float | None
    coverage: float
    risk: float | None
    accepted: int
    errors: int
    max_risk: float
    delta: float
    shortfall: Shortfall | None
    test: HeldOut | None
    curve: RiskCoverage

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
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    **inputs: Unpack[Inputs],
) -> RiskCoverage:
    """The risk-coverage curve: the risk at every threshold on the confidence in the answer.

    One probability p answers "positive" above 0.5, with confidence max(p, 1 - p). Rows count by
    `sample_weight`; failing that, each `cluster` counts equally, as in `select_threshold`.

    Returns:
        A `RiskCoverage`, with the `aurc`, and `thresholds`, `coverages` and `risks` as arrays.

    >>> risk_coverage([1, 1, 0, 0], confidence=[0.9, 0.8, 0.7, 0.6]).risks.round(2).tolist()
    [0.0, 0.0, 0.33, 0.5]
    """
    predictions = as_predictions(
        y, probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster, **inputs
    )
    return _risk_coverage(predictions, Answers.of(predictions))


@takes(Inputs)
def select_threshold(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    max_risk: float,
    delta: float = 0.05,
    test: Predictions | MultiLabel | None = None,
    **inputs: Unpack[Inputs],
) -> Rule:
    """Find the widest coverage whose error rate is at most `max_risk`, with probability 1 - `delta`.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; or a `Predictions`.
        probs: Probabilities, (n, K) or (n,). Or pass `logits=` or `confidence=`. What is thresholded is the
            confidence in the answer: the top probability, or max(p, 1 - p) for one probability p.
        max_risk: The highest error rate allowed among accepted answers.
        delta: The chance allowed that the rule's true risk is higher.
        test: Other rows, on which to check the rule.
        cluster: What makes rows dependent. Each cluster then counts equally in risk and coverage.
        sample_weight, by: Unequal weights and groups are refused, since the guarantee would not hold for them.
        **inputs: As in `Predictions`.

    Returns:
        A `Rule`, whose `threshold` is None if none can be certified.

    >>> correct, confidence = [1] * 500 + [0] * 500, [0.9] * 500 + [0.6] * 500
    >>> rule = select_threshold(correct, confidence=confidence, max_risk=0.05)
    >>> rule.threshold, rule.coverage
    (0.9, 0.5)
    """
    check_fraction("max_risk", max_risk)
    check_fraction("delta", delta)
    max_risk, delta, predictions = (
        float(max_risk),
        float(delta),
        as_predictions(
            y,
            probs,
            logits=logits,
            confidence=confidence,
            sample_weight=sample_weight,
            by=by,
            cluster=cluster,
            **inputs,
        ),
    )
    answers = _unweighted_answers(predictions)
    test = single_label(test) if isinstance(test, MultiLabel) else test
    if test is not None:
        _check_alike(test, predictions)
    threshold, is_certified = search_thresholds(answers, max_risk, delta)
    found = None if threshold is None else _selection(answers, threshold)
    common: dict[str, Any] = {"max_risk": max_risk, "delta": delta, "curve": _risk_coverage(predictions, answers)}
    if found is None or not is_certified:
        shortfall = _shortfall(answers, found, max_risk, delta)
        return Rule(None, 0.0, None, 0, 0, shortfall=shortfall, test=None, **common)
    held_out = None if test is None else _held_out(test, found.threshold, max_risk, delta)
    return Rule(**vars(found), shortfall=None, test=held_out, **common)


def _unweighted_answers(predictions: Predictions) -> Answers:
    answers = Answers.of(predictions)
    if answers.is_weighted:
        problem = "no risk can be guaranteed from weighted rows, since an unseen row may outweigh them all"
        remedy = "Give a sample that needs no weights. The risk-coverage curve alone takes them"
        how = by_route("see risk_coverage", f"leave out {option('max_risk')}")
        raise InputError(problem, f"{remedy}: {how}.")
    return answers


def _check_alike(test: Predictions, chosen_on: Predictions) -> None:
    if not isinstance(test, Predictions):
        raise InputError("it must be a Predictions", "Build one with Predictions(...) or read(...).", argument="test")
    for what, ours, theirs in (
        ("view", chosen_on.view, test.view),
        ("number of classes", chosen_on.n_classes, test.n_classes),
    ):
        if ours != theirs:
            raise InputError(f"its {what} is {theirs}, not {ours}", "Give the same model's scores.", argument="test")
    if are_other_origins(test.origin, chosen_on.origin):
        problem = f"its source of confidence is {test.source}, not {chosen_on.source}"
        raise InputError(problem, f"Read both with {option('source')}.", argument="test")
    if _are_same_rows(test, chosen_on):
        raise InputError("the rows that choose a rule cannot test it", "Give other rows.", argument="test")
    if (test.cluster is None) != (chosen_on.cluster is None):
        raise InputError("only one of the two sets has clusters", "Give them for both.", argument="test")


def _are_same_rows(first: Predictions, second: Predictions) -> bool:
    """In any order. Other rows could match by chance only if their confidences took few values."""
    is_same = len(first) == len(second) and fingerprint(row_keys(first)) == fingerprint(row_keys(second))
    return is_same and len(first.pairs.levels.values) > _FEW_LEVELS


def _risk_coverage(predictions: Predictions, answers: Answers) -> RiskCoverage:
    curve = answers.curve
    area, total = curve.area(), curve.accepted[-1]
    places = np.searchsorted(curve.accepted, np.arange(1, 100) * (total / 100 * (1 - 1e-11)))
    places = np.unique(np.append(places, curve.accepted.size - 1))
    return RiskCoverage(
        name=predictions.name,
        source=predictions.source,
        columns=predictions.columns,
        notes=predictions.notes,
        n=len(predictions),
        n_clusters=answers.n_clusters,
        left_out=dict(predictions.left_out),
        view=predictions.view,
        weighting="weights" if answers.is_weighted else "rows" if answers.clusters is None else "clusters",
        error_rate=float(curve.errors[-1] / total),
        aurc=area,
        excess_aurc=max(area - curve.least_area(), 0.0),
        points=tuple(Point(float(curve.thresholds[place]), *curve.coverage_and_risk(place)) for place in places),
        _curve=curve,
    )


def _selection(answers: Answers, threshold: float) -> Selection:
    accepted = answers.reaching(threshold)
    count, right = int(np.count_nonzero(accepted)), int(np.count_nonzero(accepted & (answers.pairs.outcomes != 0)))
    observed = answers.curve.coverage_and_risk(answers.place(threshold)) if count else (0.0, math.nan)
    return Selection(threshold, *observed, count, count - right)


def _shortfall(answers: Answers, closest: Selection | None, max_risk: float, delta: float) -> Shortfall:
    fewest = fewest_units(max_risk, delta, answers.clusters is not None)
    units = None if closest is None else units_needed(answers, closest.threshold, max_risk, delta)
    if units is None or answers.n_clusters is None:
        return Shortfall(closest, units, None, fewest)
    return Shortfall(closest, math.ceil(units * len(answers.pairs) / answers.n_clusters), units, fewest)


def _held_out(test: Predictions, threshold: float, max_risk: float, delta: float) -> HeldOut:
    answers = _unweighted_answers(test)
    selection = _selection(answers, threshold)
    low, high = risk_interval(answers, threshold, max_risk, delta)
    verdict: Verdict = "confirmed" if high <= max_risk else "contradicted" if low > max_risk else "consistent"
    return HeldOut(
        **vars(selection),
        name=test.name,
        n=len(test),
        n_clusters=answers.n_clusters,
        left_out=dict(test.left_out),
        notes=test.notes,
        low=low,
        high=high,
        verdict=verdict if selection.accepted else "nothing accepted",
    )
