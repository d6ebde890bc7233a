"""A release gate that passes, fails, or says that the rows cannot tell."""

import math
from dataclasses import dataclass
from typing import Any, Unpack

from calibrant.bins import Strategy
from calibrant.bins.binning import DEFAULT_BINS
from calibrant.decide.gate import Criterion, Status, judge, overall
from calibrant.inference.contrasts import mean_interval
from calibrant.inference.noise import Seed
from calibrant.inference.sample import Sample
from calibrant.kernels.jit import Array
from calibrant.measures import scoring
from calibrant.measures.metrics import BinnedInputs, split_options
from calibrant.predictions import InputError, Predictions
from calibrant.predictions.errors import check_fraction, quoted
from calibrant.report.compare import Comparison, compared
from calibrant.report.evaluate import report_on
from calibrant.report.findings import hidden_error
from calibrant.report.report import Estimate, Report
from calibrant.report.result import Result
from calibrant.report.samples import cluster_numbers, sample_of

DEFAULT_MARGIN = 0.02


@dataclass(frozen=True, repr=False)
class Check(Result):
    """The verdict on each limit, and on all. It is true only if every limit passed."""

    LAYOUT = "check"
    SCHEMA = "calibrant.check/1"

    status: Status
    rows_needed: int | None
    criteria: tuple[Criterion, ...]
    report: Report
    comparison: Comparison | None

    def __bool__(self) -> bool:
        return self.status == "pass"


def check(
    y: Any,
    probs: Any = None,
    *,
    max_ece: float | None = None,
    min_accuracy: float | None = None,
    max_brier: float | None = None,
    baseline: Predictions | None = None,
    margin: float | None = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinnedInputs],
) -> Check:
    """Pass a limit only if the whole interval meets it, and fail it only if none of the interval does.

    Args:
        max_ece: The most ECE allowed. With groups (`by=`), in all rows and in each group. Where the bins hide
            error, other bins can fail it.
        min_accuracy: The least accuracy allowed. A low ECE alone is met by predicting the base rate.
        max_brier: The highest Brier score allowed.
        baseline: A model whose ECE this one may exceed by at most `margin`, 0.02 by default.
        y, probs, n_bins, strategy, confidence_level, rng, **options: As in `evaluate`.
    """
    _check_limits(
        {"max_ece": max_ece, "min_accuracy": min_accuracy, "max_brier": max_brier, "margin": margin}, baseline
    )
    check_fraction("confidence_level", confidence_level)
    predictions, binning = split_options(y, probs, n_bins, strategy, options)
    report = report_on(predictions, binning, confidence_level, rng, has_unbinned=False)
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
        if None not in (baseline.source, predictions.source) and baseline.source != predictions.source:
            problem = f"its confidence is from {baseline.source}, and the model's from {predictions.source}"
            raise InputError(problem, "Read both with source=.", argument="baseline", file_remedy="Pass --source.")
        models, made = {"baseline": baseline, "model": predictions}, {"model": report}
        comparison = compared(models, binning, None, confidence_level, rng, made=made)
        gap = comparison.differences["model"].ece
        guess = _less_noise(comparison.reports["model"].ece) - _less_noise(comparison.reports["baseline"].ece)
        limit = DEFAULT_MARGIN if margin is None else margin
        criteria.append(
            judge("ECE less the baseline's", "at most", limit, (gap.value, gap.low, gap.high), report.n, guess)
        )
    status = overall(criteria)
    needs = [criterion.rows_needed for criterion in criteria if criterion.status == "inconclusive"]
    rows_needed = max(need or 0 for need in needs) if status == "inconclusive" and all(needs) else None
    return Check(status, rows_needed, tuple(criteria), report, comparison)


def _check_limits(limits: dict[str, float | None], baseline: Predictions | None) -> None:
    if baseline is None and all(limit is None for limit in limits.values()):
        remedy = "Pass max_ece=, min_accuracy=, max_brier= or baseline=."
        raise InputError(
            "no limit was set", remedy, file_remedy="Pass --max-ece, --min-accuracy, --max-brier or --baseline."
        )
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


def _mean(sample: Sample, per_row: Array, most: float, alpha: float) -> tuple[float, float | None, float | None]:
    value, low, high = mean_interval([sample], [per_row], [1], alpha, step=most)
    return (value, max(low, 0), min(high, most)) if sample.can_be_compared else (value, None, None)
