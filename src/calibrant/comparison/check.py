"""A release gate that passes, fails, or says that the rows cannot tell."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Unpack

from calibrant._base.errors import InputError, check_fraction, option, takes
from calibrant._base.types import Array, Seed
from calibrant._base.wording import quoted
from calibrant.comparison import layout
from calibrant.comparison.compare import Comparison, compared
from calibrant.data.design import cluster_numbers
from calibrant.data.multilabel import MultiLabel, single_label
from calibrant.data.predictions import Predictions, are_other_origins, as_predictions
from calibrant.evaluation.builder import Request
from calibrant.evaluation.findings import hidden_error
from calibrant.evaluation.parts import Estimate
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.output.document import Chart, Document
from calibrant.output.result import Result
from calibrant.stats import scoring
from calibrant.stats.binning import DEFAULT_BINS, BinnedInputs, Binning, Strategy
from calibrant.stats.contrasts import mean_interval
from calibrant.stats.sample import RowSample, sample_of

Status = Literal["pass", "fail", "inconclusive"]

_MOST_GROWTH = 10_000  # Past this many times the rows, the truth is in effect at the limit.

DEFAULT_MARGIN = 0.02


@dataclass(frozen=True)
class Criterion:
    """One limit. `rows_needed` is a rough total that would settle an inconclusive one, if any number would."""

    measure: str
    side: Literal["at most", "at least"]
    limit: float
    value: float
    low: float | None
    high: float | None
    status: Status
    rows_needed: int | None


def judge(
    measure: str,
    side: Literal["at most", "at least"],
    limit: float,
    estimate: tuple[float, float | None, float | None],
    n: int,
    best_guess: float | None = None,
) -> Criterion:
    """Judge (value, low, high). `best_guess` is the truth to plan for, where noise biases the value."""
    value, low, high = estimate
    status: Status = "inconclusive"
    rows = None
    if low is not None and high is not None:
        is_under, is_over = (high <= limit, low > limit) if side == "at most" else (high < limit, low >= limit)
        if is_under or is_over:
            status = "pass" if is_under == (side == "at most") else "fail"
        else:
            rows = _rows_needed(min(max(value if best_guess is None else best_guess, low), high), low, high, limit, n)
    return Criterion(measure, side, limit, value, low, high, status, rows)


def _rows_needed(truth: float, low: float, high: float, limit: float, n: int) -> int | None:
    """An interval closes in on the truth with the square root of the rows."""
    reach, room = (high - truth, limit - truth) if truth < limit else (truth - low, truth - limit)
    if reach**2 >= _MOST_GROWTH * room**2:
        return None
    rows = n * max((reach / room) ** 2, 1.1)
    unit: int = 10 ** max(math.floor(math.log10(rows)) - 1, 0)
    return math.ceil(rows / unit) * unit


def overall_status(criteria: list[Criterion]) -> Status:
    """Any failure fails; passing takes every one."""
    statuses = {criterion.status for criterion in criteria}
    return "fail" if "fail" in statuses else "inconclusive" if "inconclusive" in statuses else "pass"


@dataclass(frozen=True, repr=False)
class Check(Result):
    """The verdict on each limit, and on all. It is true only if every limit passed."""

    SCHEMA = "calibrant.check/1"

    status: Status
    rows_needed: int | None
    criteria: tuple[Criterion, ...]
    report: Report
    comparison: Comparison | None

    def __bool__(self) -> bool:
        return self.status == "pass"

    def _summary(self) -> Document:
        return layout.check_summary(self)

    def _page(self) -> Document:
        return layout.check_page(self)

    def _chart(self) -> Chart:
        return layout.check_chart(self)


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
    min_accuracy: float | None = None,
    max_brier: float | None = None,
    baseline: Predictions | MultiLabel | None = None,
    margin: float | None = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinnedInputs],
) -> Check:
    """A release gate: it passes a limit only if the whole interval meets it, and fails it only if none of it does.

    Args:
        max_ece: The most ECE allowed. With groups (`by=`), in all rows and in each group. Where the bins hide
            error, other bins can fail it.
        min_accuracy: The least accuracy allowed. A low ECE alone is met by predicting the base rate.
        max_brier: The highest Brier score allowed.
        baseline: A model whose ECE this one may exceed by at most `margin`, 0.02 by default.
        **options: These and the other arguments are as in `evaluate`.

    Returns:
        A `Check`, whose `status` is "pass", "fail" or "inconclusive". It is true only if it passed.

    >>> y, p = [1, 0] * 500, [0.8] * 1000
    >>> check(y, p, max_ece=0.05).status
    'fail'
    """
    baseline = single_label(baseline) if isinstance(baseline, MultiLabel) else baseline
    _check_limits(
        {"max_ece": max_ece, "min_accuracy": min_accuracy, "max_brier": max_brier, "margin": margin}, baseline
    )
    check_fraction("confidence_level", confidence_level)
    binning = Binning.popped(n_bins, strategy, options)
    predictions = as_predictions(
        y, probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster, **options
    )
    report = report_on(predictions, Request(binning, float(confidence_level), rng, has_unbinned=False))
    criteria, comparison = [], None
    if max_ece is not None:
        criteria += _ece_criteria(report, max_ece)
    if min_accuracy is not None or max_brier is not None:
        sample = sample_of(predictions.pairs, binning, *cluster_numbers(predictions.cluster))
        alpha = 1 - confidence_level
        if min_accuracy is not None:
            criteria.append(
                judge(
                    "Accuracy",
                    "at least",
                    min_accuracy,
                    _mean(sample, scoring.correct(predictions), 1, alpha),
                    report.n,
                )
            )
        if max_brier is not None:
            most = 2 if report.view == "top-label" else 1
            criteria.append(
                judge("Brier", "at most", max_brier, _mean(sample, predictions.brier_losses(), most, alpha), report.n)
            )
    if baseline is not None:
        if are_other_origins(baseline.origin, predictions.origin):
            problem = f"its confidence is from {baseline.source}, and the model's from {predictions.source}"
            raise InputError(problem, f"Read both with {option('source')}.", argument="baseline")
        models, made = {"baseline": baseline, "model": predictions}, {"model": report}
        comparison = compared(models, binning, None, confidence_level, rng, made=made)
        gap = comparison.differences["model"].ece
        guess = _less_noise(comparison.reports["model"].ece) - _less_noise(comparison.reports["baseline"].ece)
        limit = DEFAULT_MARGIN if margin is None else margin
        criteria.append(
            judge("ECE less the baseline's", "at most", limit, (gap.value, gap.low, gap.high), report.n, guess)
        )
    status = overall_status(criteria)
    needs = [criterion.rows_needed for criterion in criteria if criterion.status == "inconclusive"]
    rows_needed = max(need or 0 for need in needs) if status == "inconclusive" and all(needs) else None
    return Check(status, rows_needed, tuple(criteria), report, comparison)


def _check_limits(limits: dict[str, float | None], baseline: Predictions | None) -> None:
    if baseline is None and all(limit is None for limit in limits.values()):
        flags = ", ".join(map(option, ("max_ece", "min_accuracy", "max_brier")))
        raise InputError("no limit was set", f"Pass {flags} or {option('baseline')}.")
    if baseline is not None and not isinstance(baseline, Predictions):
        remedy = "Pass cb.Predictions(y, probs) or cb.read(path), with one label per row."
        raise InputError("it is not a Predictions", remedy, argument="baseline")
    if baseline is None and limits["margin"] is not None:
        raise InputError("it needs a baseline", argument="margin")
    for name, limit in limits.items():
        least, most = -1 if name == "margin" else 0, 2 if name == "max_brier" else 1
        if limit is not None and not (isinstance(limit, (int, float)) and least <= limit < most):
            raise InputError(f"{quoted(limit)} is not from {least} to below {most}", "Give 0.05 for 5%.", argument=name)


def _less_noise(ece: Estimate) -> float:
    """A guess at the true ECE, good enough to plan a sample size by."""
    return math.sqrt(max(ece.value**2 - (ece.noise_floor or 0) ** 2, 0))


def _ece_criteria(report: Report, limit: float) -> list[Criterion]:
    ece = report.ece
    criteria = [judge("ECE", "at most", limit, (ece.value, ece.low, ece.high), report.n, _less_noise(ece))]
    # Bins can only hide error, so any binning's lower limit holds for the model.
    if (finer := hidden_error(report)) and (finer.ece.low or 0) > limit and criteria[0].status != "fail":
        estimate = finer.ece.value, finer.ece.low, finer.ece.high
        criteria.append(judge(f"ECE on {finer.binning}", "at most", limit, estimate, report.n))
    for name, verdict in report.group_summary.verdicts.items() if report.group_summary else ():
        # The groups' joint intervals, so that many groups do not add up to a false failure.
        ece = report.groups[name].ece
        estimate = ece.value, verdict.low, verdict.high
        criteria.append(judge(f"ECE of group {name}", "at most", limit, estimate, report.n, _less_noise(ece)))
    return criteria


def _mean(sample: RowSample, per_row: Array, most: float, alpha: float) -> tuple[float, float | None, float | None]:
    value, low, high = mean_interval([sample], [per_row], [1], alpha, step=most)
    return (value, max(low, 0), min(high, most)) if sample.can_be_compared else (value, None, None)
