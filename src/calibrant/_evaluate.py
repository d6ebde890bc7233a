"""`evaluate`, which stands after `streaming` because it takes Dask collections as well as rows in memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

from calibrant._base.errors import InputError, check_fraction, takes
from calibrant._base.types import Seed
from calibrant.data.arrays import factor_values, is_lazy
from calibrant.data.multilabel import MultiLabel, as_multilabel
from calibrant.data.predictions import Predictions, as_predictions
from calibrant.evaluation.builder import Request
from calibrant.evaluation.report import Report
from calibrant.evaluation.rows import report_on
from calibrant.stats.binning import DEFAULT_BINS, BinnedInputs, Binning, ReportInputs, Strategy

if TYPE_CHECKING:
    from calibrant.evaluation.multilabel import MultiLabelReport


class _Keywords(ReportInputs, total=False):
    sites: Any
    classwise: bool | None
    group_order: Sequence[object] | None
    referral_thresholds: Sequence[float] | None


@overload
def evaluate(y: MultiLabel, **keywords: Unpack[_Keywords]) -> "MultiLabelReport": ...
@overload
def evaluate(
    y: Any, probs: Any = None, *, logits: Any = None, confidence: Any = None, **keywords: Unpack[_Keywords]
) -> Report: ...
@takes(BinnedInputs)
def evaluate(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    by: Any = None,
    sites: Any = None,
    cluster: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    classwise: bool | None = None,
    group_order: Sequence[object] | None = None,
    referral_thresholds: Sequence[float] | None = None,
    confidence_level: float = 0.95,
    rng: Seed = 0,
    **options: Unpack[BinnedInputs],
) -> "Report | MultiLabelReport":
    """Measure calibration, with intervals, a noise floor, a test and findings in plain words.

    Dask arrays and data frames are added up partition by partition, as by an `Accumulator`.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; or a `Predictions`. For a `MultiLabel`,
            as `read` may give, the result is that of `evaluate_multilabel`.
        probs: Probabilities, (n, K), or (n,) for the positive class.
        logits: Logits, (n, K), or (n,) log-odds, in place of `probs`.
        confidence: The stated probability that each answer is right, in place of `probs`.
        sample_weight: Sampling weights.
        by: Each row's group, such as a site. Each group gets a report of its own. A frame's columns are crossed, and
            so are a mapping's, whose keys may ask for bands or periods: {"site": site, "age:4": age, "time:day": time}.
        sites: In place of `by`, groups that are a sample of places. A risk model then gets the range at a new one.
        cluster: What makes rows dependent, such as a patient.
        n_bins: How many bins.
        strategy: "uniform" for bins of equal width, "quantile" for equal mass.
        classwise: Whether to measure and test every class's probability. By default, yes for a matrix
            of up to 32 classes and 10 million scores.
        group_order: The groups of `by=` in order, for a trend. Numbers and dates are ordered without it.
        referral_thresholds: The risks at which the referral table acts, for one class's probability.
        confidence_level: Of the intervals and the band. The findings test at 1 minus this.
        rng: Seeds the tests. The default is fixed, so the same call gives the same p-value.
        **options: `classes`, `pos_label`, `ignore_index`, `class_axis`, `mask` and `ids`, as in `Predictions`;
            `edges`, `closed` and `ties`, as in `Binning`.

    Returns:
        A `Report`, which prints as a summary and has every figure as an attribute.

    >>> y, p = [1, 0] * 500, [0.8] * 1000
    >>> report = evaluate(y, p)
    >>> round(report.ece.value, 3), report.findings[0].kind
    (0.3, 'too-high')
    """
    check_fraction("confidence_level", confidence_level)
    binning = Binning.popped(n_bins, strategy, options)
    inputs: dict[str, Any] = dict(
        options, probs=probs, logits=logits, confidence=confidence, sample_weight=sample_weight, by=by, cluster=cluster
    )
    if sites is not None:
        if (
            by is not None
            or isinstance(y, (Predictions, MultiLabel))
            or any(map(is_lazy, (y, sites, *inputs.values())))
        ):
            remedy = "Give it in place of by=, beside arrays in memory; or name its column to cb.read."
            raise InputError("it cannot be given here", remedy, argument="sites")
        y, inputs = as_predictions(y, **inputs | {"by": sites}), {}
        y.design.has_sites = True
    request = Request(
        binning,
        float(confidence_level),
        rng,
        classwise,
        group_order=group_order,
        referral_thresholds=referral_thresholds,
    )
    if isinstance(y, MultiLabel):
        if classwise is not None:
            raise InputError("each of several labels is always measured alone", "Leave it out.", argument="classwise")
        from calibrant.evaluation.multilabel import report_on_labels

        return report_on_labels(as_multilabel(y, **inputs), request)
    if not any(map(is_lazy, (y, *inputs.values(), *(factor_values(by) or ())))):
        return report_on(as_predictions(y, **inputs), request)
    if classwise:
        raise InputError("it needs all the rows at once", "Call .compute() on them first.", argument="classwise")
    from calibrant.streaming.partitions import accumulate  # It needs Dask.

    total = accumulate(binning, {"y": y, **inputs}, classwise is None)
    return total.report(
        group_order=group_order, referral_thresholds=referral_thresholds, confidence_level=confidence_level, rng=rng
    )
