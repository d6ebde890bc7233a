"""The public metrics: labels and scores in, one float out. `evaluate` gives the ECE with an interval and a test."""

import math
import numbers
from typing import Any, Literal, Unpack

from calibrant._base.errors import InputError, check_choice, takes
from calibrant._base.wording import quoted
from calibrant.data.predictions import Inputs, Predictions, as_predictions
from calibrant.stats import ranked, scoring
from calibrant.stats.binning import DEFAULT_BINS, Binning, BinOptions, Strategy
from calibrant.stats.classwise import TACE_THRESHOLD, ClassProbabilities, class_totals
from calibrant.stats.flexible import LOESS_SPAN, loess_distance
from calibrant.stats.ranked import SPAN, curve_distance, smooth_ece_of_rows
from calibrant.stats.totals import count_pairs, totals_of


class _Options(Inputs, total=False):
    cluster: Any
    by: Any


class _BinnedOptions(_Options, BinOptions, total=False):
    pass


def _rows(y: Any, probs: Any, logits: Any, confidence: Any, sample_weight: Any, options: Any) -> Predictions:
    if options.get("by") is not None:  # Pooling groups unasked would hide their differences.
        raise InputError("a metric returns one number", "For each group's, use evaluate(..., by=).", argument="by")
    return as_predictions(y, probs, logits=logits, confidence=confidence, sample_weight=sample_weight, **options)


def _mean_over_classes(rows: Predictions, binning: Binning, above: float | None = None) -> float:
    return float(class_totals(ClassProbabilities(rows.top_label()), binning, above).ece().mean())


@takes(_BinnedOptions)
def ece(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[_BinnedOptions],
) -> float:
    """Expected calibration error: the mean over rows of their bin's |accuracy - confidence|.

    One score per row, or two columns, are judged as the positive class's probability, and more by the top one. Noise
    alone makes the value positive: `evaluate` gives it with an interval and a noise floor.

    Args:
        y: Labels; whether each answer was right, with `confidence`; or a `Predictions`.
        probs: Probabilities, (n, K), or (n,) for the positive class.
        logits: Logits, (n, K), or (n,) log-odds, in place of `probs`.
        confidence: The stated probability that each answer is right, in place of `probs`.
        sample_weight: Sampling weights.
        n_bins: How many bins.
        strategy: "uniform" for bins of equal width, "quantile" for equal mass.
        **options: `classes`, `pos_label`, `view`, `ignore_index`, `class_axis` and `mask`, as in `Predictions`;
            `edges`, `closed` and `ties`, as in `Binning`.

    Returns:
        A value from 0 to 1.

    >>> round(ece([1, 0], [0.62, 0.88], n_bins=10), 6)
    0.63
    """
    binning = Binning.popped(n_bins, strategy, options)
    return float(totals_of(_rows(y, probs, logits, confidence, sample_weight, options), binning).ece())


@takes(_BinnedOptions)
def mce(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[_BinnedOptions],
) -> float:
    """Maximum calibration error: the largest gap in any bin, however few its rows.

    Args:
        y, probs, logits, confidence, sample_weight, n_bins, strategy, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(mce([1, 0], [0.62, 0.88]), 6)
    0.88
    """
    binning = Binning.popped(n_bins, strategy, options)
    return float(totals_of(_rows(y, probs, logits, confidence, sample_weight, options), binning).mce())


@takes(_BinnedOptions)
def rms_error(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    debiased: bool = False,
    **options: Unpack[_BinnedOptions],
) -> float:
    """Root mean square calibration error: the root of the mean squared gap over the bins.

    Args:
        debiased: Whether to take out what noise adds.
        y, probs, logits, confidence, sample_weight, n_bins, strategy, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(rms_error([1, 0], [0.9, 0.7]), 6)
    0.5
    """
    binning = Binning.popped(n_bins, strategy, options)
    return float(totals_of(_rows(y, probs, logits, confidence, sample_weight, options), binning).rms_error(debiased))


@takes(_BinnedOptions)
def overconfidence_error(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[_BinnedOptions],
) -> float:
    """Overconfidence error: the mean over rows of their bin's confidence * max(confidence - accuracy, 0).

    Args:
        y, probs, logits, confidence, sample_weight, n_bins, strategy, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(overconfidence_error([1, 0], [0.62, 0.8]), 6)
    0.32
    """
    binning = Binning.popped(n_bins, strategy, options)
    return float(totals_of(_rows(y, probs, logits, confidence, sample_weight, options), binning).overconfidence_error())


@takes(_BinnedOptions)
def classwise_ece(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[_BinnedOptions],
) -> float:
    """Classwise ECE, also called SCE: the mean over classes of each one's ECE against the rest.

    Args:
        y, probs, logits, confidence, sample_weight, n_bins, strategy, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(classwise_ece([0, 1], [[0.8, 0.2], [0.6, 0.4]]), 6)
    0.4
    """
    binning = Binning.popped(n_bins, strategy, options)
    return _mean_over_classes(_rows(y, probs, logits, confidence, sample_weight, options), binning)


@takes(_BinnedOptions)
def ace(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    **options: Unpack[_BinnedOptions],
) -> float:
    """Adaptive calibration error: classwise ECE on each class's own equal-mass bins.

    Args:
        y, probs, logits, confidence, sample_weight, n_bins, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(ace([0, 1], [[0.8, 0.2], [0.6, 0.4]], n_bins=1), 6)
    0.2
    """
    binning = Binning.popped(n_bins, "quantile", options)
    return _mean_over_classes(_rows(y, probs, logits, confidence, sample_weight, options), binning)


@takes(_BinnedOptions)
def tace(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    n_bins: int = DEFAULT_BINS,
    threshold: float = TACE_THRESHOLD,
    **options: Unpack[_BinnedOptions],
) -> float:
    """Thresholded adaptive calibration error: ACE of the probabilities above a threshold.

    Args:
        threshold: Probabilities up to this are left out. A class with none above it adds 0.
        y, probs, logits, confidence, sample_weight, n_bins, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(tace([0, 1], [[0.8, 0.2], [0.6, 0.4]], n_bins=1, threshold=0.5), 6)
    0.1
    """
    if not 0 <= threshold < 1:
        raise InputError(f"{threshold} is not from 0 to below 1", argument="threshold")
    binning = Binning.popped(n_bins, "quantile", options)
    return _mean_over_classes(_rows(y, probs, logits, confidence, sample_weight, options), binning, threshold)


@takes(_Options)
def brier(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    per_class: bool = False,
    **options: Unpack[_Options],
) -> float:
    """Brier score: the mean squared error of the probabilities.

    Args:
        per_class: Whether to divide a matrix's score by its number of classes.
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        From 0 to 2 for a matrix, whose classes are summed, and from 0 to 1 for one score per row.

    >>> round(brier([1, 0], [0.9, 0.3]), 6)
    0.05
    """
    rows = _rows(y, probs, logits, confidence, sample_weight, options)
    return scoring.mean_loss(rows, "brier") / (rows.n_classes if per_class and rows.view == "top-label" else 1)


@takes(_Options)
def nll(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    **options: Unpack[_Options],
) -> float:
    """Negative log-likelihood, or log loss: the mean of minus the logarithm of the outcome's probability.

    Args:
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        A value in nats, which is infinite if an outcome had probability 0.

    >>> round(nll([1, 0], [0.5, 0.5]), 4)
    0.6931
    """
    return scoring.mean_loss(_rows(y, probs, logits, confidence, sample_weight, options), "nll")


@takes(_Options)
def auroc(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    **options: Unpack[_Options],
) -> float:
    """Area under the ROC curve: how well what is binned ranks its outcome.

    For a matrix or confidences, that is right answers above wrong ones; for a vector, positives above negatives.

    Args:
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        A value from 0 to 1, or NaN if every row has the same outcome.

    >>> auroc([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8])
    0.75
    """
    return ranked.auroc(_rows(y, probs, logits, confidence, sample_weight, options).pairs.ranking)


@takes(_Options)
def average_precision(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    **options: Unpack[_Options],
) -> float:
    """Average precision: the area under the precision-recall steps. It ranks what `auroc` ranks.

    Args:
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        A value from 0 to 1, or NaN without a positive.

    >>> round(average_precision([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.8]), 4)
    0.8333
    """
    return ranked.average_precision(_rows(y, probs, logits, confidence, sample_weight, options).pairs.ranking)


@takes(_Options)
def smooth_ece(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    **options: Unpack[_Options],
) -> float:
    """SmoothECE: the mean absolute residual after Gaussian smoothing, at the bandwidth that equals the result.

    It has no setting, and a small change to the scores changes it little. Noise alone makes it positive.

    Args:
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        A value from 0 to 1.

    >>> round(smooth_ece([1, 0, 1, 0], [1.0, 1.0, 0.5, 0.5]), 6)
    0.25
    """
    return smooth_ece_of_rows(_rows(y, probs, logits, confidence, sample_weight, options).pairs)


@takes(_Options)
def kernel_calibration_error(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    bandwidth: float = ranked.KERNEL_BANDWIDTH,
    debiased: bool = False,
    **options: Unpack[_Options],
) -> float:
    """Kernel calibration error, or MMCE: the root of the mean of r r' exp(-|p - p'| / bandwidth) over pairs of rows.

    Args:
        bandwidth: The width of the Laplace kernel.
        debiased: Whether to pair only distinct rows, which takes out what noise adds.
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        A value from 0 to 1; NaN for one row, if debiased.

    >>> round(kernel_calibration_error([1, 1], [0.75, 0.75]), 6)
    0.25
    """
    _check_range("bandwidth", bandwidth, 1e-12, 1e12)
    pairs = _rows(y, probs, logits, confidence, sample_weight, options).pairs
    walk, totals = ranked.residual_walk(pairs.levels, bandwidth), count_pairs(pairs, Binning(1))
    return math.sqrt(max(walk.squared_kernel_error(totals), 0)) if debiased else walk.kernel_error(totals)


@takes(_Options)
def ici(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    span: float | None = None,
    smoother: Literal["lowess", "loess"] = "lowess",
    **options: Unpack[_Options],
) -> float:
    """Integrated calibration index: the mean distance from each probability to a smooth curve of the outcome.

    Args:
        span: The share of rows in each local fit, from 0.2 to 1. By default 2/3 for lowess and 0.75 for loess.
        smoother: "lowess" fits local lines. "loess" fits local quadratics, as the function of that name does in R.
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        A value from 0 up.

    >>> round(ici([1, 0], [0.8, 0.8]), 6)
    0.3
    """
    check_choice("smoother", smoother, ("lowess", "loess"))
    span = {"lowess": SPAN, "loess": LOESS_SPAN}[smoother] if span is None else span
    _check_range("span", span, 0.2, 1)
    pairs = _rows(y, probs, logits, confidence, sample_weight, options).pairs
    if smoother == "loess":
        return loess_distance(ranked.coarsened(pairs.levels), len(pairs), span).value
    return curve_distance(ranked.condensed(pairs.levels), span).value


@takes(_Options)
def brier_decomposition(
    y: Any,
    probs: Any = None,
    *,
    logits: Any = None,
    confidence: Any = None,
    sample_weight: Any = None,
    **options: Unpack[_Options],
) -> ranked.Decomposition:
    """The CORP decomposition of the squared error of what is binned.

    Args:
        y, probs, logits, confidence, sample_weight, **options: As in `ece`.

    Returns:
        Miscalibration `mcb`, discrimination `dsc` and uncertainty `unc`. The squared error is mcb - dsc + unc.

    >>> round(brier_decomposition([1, 0], [0.8, 0.8]).mcb, 6)
    0.09
    """
    pairs = _rows(y, probs, logits, confidence, sample_weight, options).pairs
    totals = count_pairs(pairs, Binning(1))
    return ranked.decomposition(pairs.levels, float(totals.squared_error.sum() / totals.total))


def _check_range(argument: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise InputError(f"{quoted(value)} is not a number from {low:g} to {high:g}", argument=argument)
