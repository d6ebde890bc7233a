"""The public metrics that need no bins. Each takes its labels and scores as `ece` does."""

import math
import numbers
from typing import Any, Unpack

from calibrant.bins import Binning, count_pairs
from calibrant.measures import lowess, ranked
from calibrant.measures.condensed import condensed
from calibrant.measures.metrics import ungrouped
from calibrant.measures.smooth import smooth_ece_of_rows
from calibrant.predictions import InputError, Inputs
from calibrant.predictions.errors import quoted


def smooth_ece(y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> float:
    """SmoothECE: the mean absolute residual after Gaussian smoothing, at the bandwidth that equals the result.

    It has no setting, and a small change to the scores changes it little. Noise alone makes it positive.

    >>> round(smooth_ece([1, 0, 1, 0], [1.0, 1.0, 0.5, 0.5]), 6)
    0.25
    """
    return smooth_ece_of_rows(ungrouped(y, probs, inputs).pairs)


def kernel_calibration_error(
    y: Any,
    probs: Any = None,
    *,
    bandwidth: float = ranked.KERNEL_BANDWIDTH,
    debiased: bool = False,
    **inputs: Unpack[Inputs],
) -> float:
    """The root of the mean of r r' exp(-|p - p'| / bandwidth) over pairs of rows, also called MMCE.

    `debiased` pairs only distinct rows, which takes out what noise adds; for one row it is NaN.
    """
    _check_range("bandwidth", bandwidth, 1e-12, 1e12)
    pairs = ungrouped(y, probs, inputs).pairs
    walk, totals = ranked.residual_walk(pairs.levels, bandwidth), count_pairs(pairs, Binning(1))
    return math.sqrt(max(walk.squared_kernel_error(totals), 0)) if debiased else walk.kernel_error(totals)


def ici(y: Any, probs: Any = None, *, span: float = lowess.SPAN, **inputs: Unpack[Inputs]) -> float:
    """Integrated calibration index: the mean distance from each probability to a lowess curve of the outcome.

    `span` is the share of rows in each local line, from 0.2 to 1.
    """
    _check_range("span", span, 0.2, 1)
    return lowess.curve_distance(condensed(ungrouped(y, probs, inputs).pairs.levels), span).value


def average_precision(y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> float:
    """The area under the precision-recall steps; NaN without a positive. It ranks what `auroc` ranks."""
    return ranked.average_precision(ungrouped(y, probs, inputs).pairs.ranking)


def brier_decomposition(y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> ranked.Decomposition:
    """CORP: the squared error of what is binned, as miscalibration - discrimination + uncertainty."""
    pairs = ungrouped(y, probs, inputs).pairs
    totals = count_pairs(pairs, Binning(1))
    return ranked.decomposition(pairs.levels, float(totals.squared_error.sum() / totals.total))


def _check_range(argument: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high:
        raise InputError(f"{quoted(value)} is not a number from {low:g} to {high:g}", argument=argument)
