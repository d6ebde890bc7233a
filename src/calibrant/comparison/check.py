"""A release gate that passes, fails, or says that the rows cannot tell."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast, overload

from calibrant._base.errors import InputError, check_fraction, option, takes
from calibrant._base.types import Seed
from calibrant._base.wording import quoted
from calibrant.comparison import layout_check
from calibrant.comparison.compare import Comparison
from calibrant.comparison.criteria import (
    Criterion,
    Gated,
    GatedRows,
    Status,
    accuracy_criterion,
    baseline_criteria,
    brier_criterion,
    ece_criteria,
    left_out_criterion,
    relative_criteria,
)
from calibrant.data.multilabel import MultiLabel, given_rows
from calibrant.data.predictions import Predictions
from calibrant.evaluation.builder import Request
from calibrant.evaluation.report import Report
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats.binning import DEFAULT_BINS, BinnedInputs, Binning, ReportInputs, Strategy

if TYPE_CHECKING:
    from calibrant.comparison.check_labels import MultiLabelCheck


@dataclass(frozen=True, repr=False)
class Check(Result):
    """The verdict on each limit, and on all. It is true only if every limit passed.

    Attributes:
        in_sample: Whether the rows are those that their calibrator was fitted on, which cannot pass.
        groups_must_pass: False for groups that came with the rows, such as a log's tasks. They are then among the
            `criteria` only where they fail.
    """

    SCHEMA = "calibrant.check/1"

    status: Status
    rows_needed: int | None
    criteria: tuple[Criterion, ...]
    report: Report
    comparison: Comparison | None
    in_sample: bool
    groups_must_pass: bool

    def __bool__(self) -> bool:
        return self.status == "pass"

    def _summary(self) -> Document:
        return layout_check.check_summary(self)

    def _page(self) -> Document:
        return layout_check.check_page(self)

    def _chart(self) -> Chart:
        return layout_check.check_chart(self)


class Limits(NamedTuple):
    """What a gate asks for, as `check` describes it."""

    max_ece: float | None
    max_relative_ece: float | None
    min_accuracy: float | None
    max_brier: float | None
    margin: float | None
    max_left_out: float

    def validate(self, has_baseline: bool) -> None:
        if not has_baseline and all(limit is None for limit in self[:4]):
            options = ", ".join(map(option, self._fields[:4]))
            raise InputError("no limit was set", f"Pass {options} or {option('baseline')}.")
        if not has_baseline and self.margin is not None:
            raise InputError("it needs a baseline", argument="margin")
        if not (isinstance(self.max_left_out, (int, float)) and 0 <= self.max_left_out <= 1):
            problem = f"{quoted(self.max_left_out)} is not from 0 to 1"
            raise InputError(problem, "Give 0.05 for 5%.", argument="max_left_out")
        for name, limit in zip(self._fields, self[:5], strict=False):
            least, most = -1 if name == "margin" else 0, 2 if name == "max_brier" else 1
            if limit is not None and not (isinstance(limit, (int, float)) and least <= limit < most):
                problem = f"{quoted(limit)} is not from {least} to below {most}"
                raise InputError(problem, "Give 0.05 for 5%.", argument=name)


class _Keywords(ReportInputs, total=False):
    max_ece: float | None
    max_relative_ece: float | None
    min_accuracy: float | None
    max_brier: float | None
    baseline: Predictions | MultiLabel | None
    margin: float | None
    max_left_out: float


@overload
def check(y: MultiLabel, **keywords: Unpack[_Keywords]) -> "MultiLabelCheck": ...
@overload
def check(
    y: Any, probs: Any = None, *, logits: Any = None, confidence: Any = None, **keywords: Unpack[_Keywords]
) -> Check: ...
@takes(BinnedInputs)
def check(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    cluster: Any = None,
    max_ece: float | None = None,
    max_relative_ece: float | None = None,
    min_accuracy: float | None = None,
    max_brier: float | None = None,
    baseline: Predictions | MultiLabel | None = None,
    margin: float | None = None,
    max_left_out: float = 0.05,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinnedInputs],
) -> "Check | MultiLabelCheck":
    """A release gate: it passes a limit only if the whole interval meets it, and fails it only if none of it does.

    Args:
        max_ece: The most ECE allowed. With groups (`by=`), in all rows and in each group. Where the bins hide
            error, other bins can fail it. For one class's probability, a limit at or above the rarer outcome's
            rate would pass a model that rules that outcome out, so half the rate is used instead.
        max_relative_ece: The most ECE allowed, as a share of the rarer outcome's rate. It applies to groups too.
        min_accuracy: The least accuracy allowed, over every scored answer. A low ECE alone is met by predicting
            the base rate.
        max_brier: The highest Brier score allowed.
        baseline: A model whose ECE this one may exceed by at most `margin`, in all rows and in each group.
        margin: By default 0.02, or for one class's probability a quarter of the rarer outcome's rate if that is less.
        max_left_out: The largest share of rows that may be left out unasked, such as replies with no confidence.
        **options: These and the other arguments are as in `evaluate`.

    Returns:
        A `Check`, whose `status` is "pass", "fail" or "inconclusive". It is true only if it passed.
        Given a `MultiLabel`, a `MultiLabelCheck`, in which every label must meet every limit.

    >>> y, p = [1, 0] * 500, [0.8] * 1000
    >>> check(y, p, max_ece=0.05).status
    'fail'
    """
    limits = Limits(max_ece, max_relative_ece, min_accuracy, max_brier, margin, max_left_out)
    if baseline is not None and not isinstance(baseline, (Predictions, MultiLabel)):
        remedy = "Pass cb.Predictions(y, probs) or cb.read(path)."
        raise InputError("it is not a Predictions", remedy, argument="baseline")
    limits.validate(baseline is not None)
    check_fraction("confidence_level", confidence_level)
    binning = Binning.popped(n_bins, strategy, options)
    rows = given_rows(
        y, probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster, **options
    )
    if baseline is not None and isinstance(baseline, MultiLabel) != isinstance(rows, MultiLabel):
        problem = "only one of the model and the baseline has several labels per row"
        raise InputError(problem, "Give both in the same way.", argument="baseline")

    def check_one(model: Predictions, baseline: Predictions | None, level: float) -> Check:
        return gate(GatedRows(model, baseline), baseline is not None, level, binning, rng, limits)

    if isinstance(rows, MultiLabel):
        from calibrant.comparison.check_labels import check_labels

        return check_labels(rows, cast(MultiLabel | None, baseline), binning, float(confidence_level), check_one)
    return check_one(rows, cast(Predictions | None, baseline), confidence_level)


def gate(rows: Gated, has_baseline: bool, level: float, binning: Binning, rng: Seed, limits: Limits) -> Check:
    report = rows.report(Request(binning, float(level), rng, has_unbinned=False))
    if report.findings[0].kind == "background":
        remedy = f"Choose a region with {option('min_score', 0.05)}, or every voxel with {option('min_score', 0)}."
        raise InputError("most voxels are plain background, which would meet almost any limit", remedy)
    criteria, comparison, design = [], None, rows.design
    if limits.max_ece is not None:
        criteria += ece_criteria(report, limits.max_ece)
    if limits.max_relative_ece is not None:
        criteria += relative_criteria(rows, report, limits.max_relative_ece)
    if limits.min_accuracy is not None:
        criteria.append(accuracy_criterion(rows, report, limits.min_accuracy, 1 - level))
    if limits.max_brier is not None:
        criteria.append(brier_criterion(rows, report, limits.max_brier, 1 - level))
    if has_baseline:
        comparison, rises = rows.against_baseline(report, rng)
        criteria += baseline_criteria(comparison, rises, limits.margin)
    if design.unasked:
        criteria.append(left_out_criterion(design, limits.max_left_out))
    if not design.by_is_asked:
        criteria = [own for own in criteria if own.group is None or own.status == "fail"]
    if design.is_in_sample:  # Such rows flatter the model, so they can show a fault but not the lack of one.
        criteria = [
            own if own.status == "fail" else replace(own, status="inconclusive", rows_needed=None) for own in criteria
        ]
    status, rows_needed = outcome_of(criteria)
    return Check(status, rows_needed, tuple(criteria), report, comparison, design.is_in_sample, design.by_is_asked)


def outcome_of(criteria: list[Criterion]) -> tuple[Status, int | None]:
    """Any failure fails, and passing takes every one. Otherwise the rows needed are those that settle them all."""
    if any(criterion.status == "fail" for criterion in criteria):
        return "fail", None
    needs = [criterion.rows_needed or 0 for criterion in criteria if criterion.status == "inconclusive"]
    return ("inconclusive", max(needs) if all(needs) else None) if needs else ("pass", None)
