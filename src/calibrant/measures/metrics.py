"""The public metrics: labels and scores in, one float out.

Each takes `(y, probs)`, `(y, logits=)`, `(correct, confidence=)` or a `Predictions`, with the keywords
that `Predictions` describes. The binned ones also take the keywords of `Binning`.
"""

from functools import lru_cache
from typing import Any, Unpack

from calibrant.bins import Binning, BinOptions, BinTotals, Strategy, class_totals, totals_of
from calibrant.bins.binning import DEFAULT_BINS
from calibrant.measures import binned, ranked, scoring
from calibrant.predictions import InputError, Inputs, Predictions, as_predictions
from calibrant.predictions.classes import ClassProbabilities

TACE_THRESHOLD = 0.01


class BinnedInputs(Inputs, BinOptions, total=False):
    """The keywords of `Predictions` and of `Binning`."""


_plain_binning = lru_cache(maxsize=64, typed=True)(Binning)


def split_options(y: Any, probs: Any, n_bins: int, strategy: Strategy, options: Any) -> tuple[Predictions, Binning]:
    """A binned function's arguments as what is measured and how it is binned."""
    if type(n_bins) is int and type(strategy) is str and BinOptions.__optional_keys__.isdisjoint(options):
        binning = _plain_binning(n_bins, strategy)
    else:
        given = {name: options.pop(name) for name in BinOptions.__optional_keys__ & options.keys()}
        binning = Binning(n_bins, strategy, **given)
    return as_predictions(y, probs, **options), binning


def _refuse_groups(options: Any) -> None:
    """One number cannot show groups, and pooling them unasked would hide their differences."""
    if options.get("by") is not None:
        raise InputError("a metric returns one number", "For each group's, use evaluate(..., by=).", argument="by")


def ungrouped(y: Any, probs: Any, inputs: Any) -> Predictions:
    _refuse_groups(inputs)
    return as_predictions(y, probs, **inputs)


def _totals(y: Any, probs: Any, n_bins: int, strategy: Strategy, options: Any) -> BinTotals:
    _refuse_groups(options)
    return totals_of(*split_options(y, probs, n_bins, strategy, options))


def _mean_over_classes(
    y: Any, probs: Any, n_bins: int, strategy: Strategy, options: Any, above: float | None = None
) -> float:
    _refuse_groups(options)
    predictions, binning = split_options(y, probs, n_bins, strategy, options)
    return float(binned.ece(class_totals(ClassProbabilities(predictions), binning, above)).mean())


def ece(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[BinnedInputs],
) -> float:
    """Expected calibration error: the mean over rows of their bin's |accuracy - confidence|.

    A matrix is judged by its top probability, a vector as the positive class's probability. Noise
    alone makes the value positive: `evaluate` gives it with an interval and a noise floor.

    Args:
        y: Labels; whether each answer was right, with `confidence=`; or a `Predictions`.
        probs: Probabilities, (n, K) or (n,). Or pass `logits=` or `confidence=`.
        n_bins: How many bins.
        strategy: "uniform" for bins of equal width, "quantile" for equal mass.
        **options: `sample_weight`, `classes`, `pos_label` and `ignore_index`, as in `Predictions`;
            `edges`, `closed` and `ties`, as in `Binning`.

    >>> round(ece([1, 0], [0.62, 0.88], n_bins=10), 6)
    0.63
    """
    return float(binned.ece(_totals(y, probs, n_bins, strategy, options)))


def mce(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[BinnedInputs],
) -> float:
    """Maximum calibration error: the largest gap in any bin, however few its rows. Arguments as in `ece`."""
    return float(binned.mce(_totals(y, probs, n_bins, strategy, options)))


def rms_error(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    debiased: bool = False,
    **options: Unpack[BinnedInputs],
) -> float:
    """The root of the mean squared gap. `debiased` takes out what noise adds. Arguments as in `ece`."""
    return float(binned.rms_error(_totals(y, probs, n_bins, strategy, options), debiased))


def overconfidence_error(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[BinnedInputs],
) -> float:
    """The mean over rows of their bin's confidence * max(confidence - accuracy, 0). Arguments as in `ece`."""
    return float(binned.overconfidence_error(_totals(y, probs, n_bins, strategy, options)))


def classwise_ece(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    strategy: Strategy = "uniform",
    **options: Unpack[BinnedInputs],
) -> float:
    """The mean over classes of each one's ECE against the rest, also called SCE. Arguments as in `ece`."""
    return _mean_over_classes(y, probs, n_bins, strategy, options)


def ace(y: Any, probs: Any = None, *, n_bins: int = DEFAULT_BINS, **options: Unpack[BinnedInputs]) -> float:
    """Adaptive calibration error: classwise ECE on each class's own equal-mass bins. Arguments as in `ece`."""
    return _mean_over_classes(y, probs, n_bins, "quantile", options)


def tace(
    y: Any,
    probs: Any = None,
    *,
    n_bins: int = DEFAULT_BINS,
    threshold: float = TACE_THRESHOLD,
    **options: Unpack[BinnedInputs],
) -> float:
    """ACE of the probabilities above `threshold`; a class with none adds 0. Arguments as in `ece`."""
    if not 0 <= threshold < 1:
        raise InputError(f"{threshold} is not from 0 to below 1", argument="threshold")
    return _mean_over_classes(y, probs, n_bins, "quantile", options, threshold)


def brier(y: Any, probs: Any = None, *, per_class: bool = False, **inputs: Unpack[Inputs]) -> float:
    """Mean squared error: summed over a matrix's classes (0 to 2), or of one probability (0 to 1).

    `per_class` divides a matrix's score by its number of classes. Other arguments as in `ece`.
    """
    predictions = ungrouped(y, probs, inputs)
    divisor = predictions.n_classes if per_class and predictions.view == "top-label" else 1
    return scoring.mean_loss(predictions, "brier") / divisor


def nll(y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> float:
    """Mean negative log-likelihood in nats; infinite if an outcome had probability 0. Arguments as in `ece`."""
    return scoring.mean_loss(ungrouped(y, probs, inputs), "nll")


def auroc(y: Any, probs: Any = None, **inputs: Unpack[Inputs]) -> float:
    """How well what is binned ranks its outcome; NaN if there is only one. Arguments as in `ece`.

    For a matrix or confidences, that is right answers above wrong ones; for a vector, positives above negatives.
    """
    return ranked.auroc(ungrouped(y, probs, inputs).pairs.ranking)
