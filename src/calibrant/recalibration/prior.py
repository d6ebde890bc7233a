"""Prior shift: the classes have become more or less common, while each still looks as it did."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, check_fraction
from calibrant._base.progress import Progress
from calibrant._base.types import Array, Kind, read_only
from calibrant._base.wording import level, number, span
from calibrant._kernels.softmax import rescale, softmax
from calibrant.data.arrays import to_numbers
from calibrant.data.predictions import measured_scores
from calibrant.data.scores import Scores, declared_scores, shaped_scores
from calibrant.recalibration.maps import (
    Unchanged,
    as_probabilities,
    each_block,
    effective_rows,
    in_two_columns,
    recalibrated,
    short_of_certain,
    unlabelled,
)
from calibrant.recalibration.solvers import mixture_weights
from calibrant.stats.intervals import normal_quantile

_LEAST_SPREAD = 1e-6
_LEAST_SHARE = 1e-150  # Any less counts as 0.
_MOST_CELLS, _LEAST_ROWS_PER_CLASS = 1 << 22, 20  # Of the rows from which the standard errors are worked out.


@dataclass(frozen=True)
class PriorEstimate:
    """Each class's estimated share of the new rows. For one score per row, (negative, positive).

    Attributes:
        prior: The likeliest shares.
        source: The shares for which the scores were calibrated.
        converged: Whether the search reached the likeliest shares.
        low, high: The ends of each share's interval.
        is_shifted: Whether the shares differ from `source` by more than noise. If not, adjusting changes nothing.
    """

    prior: tuple[float, ...]
    source: tuple[float, ...]
    converged: bool
    low: tuple[float, ...]
    high: tuple[float, ...]
    is_shifted: bool
    confidence_level: float

    def describe(self, classes: Sequence[str]) -> str:
        """The shares with their intervals, and whether they are adjusted to."""
        shown = list(zip(classes, self.prior, self.low, self.high, strict=True))[len(classes) == 2 :]
        shares = "; ".join(f"{name}: {number(share, 3)} ({span(low, high, 3)})" for name, share, low, high in shown)
        verdict = "" if self.is_shifted else " That shows no shift from the fitted rows, so none was made."
        return f"Estimated share of class {shares}, with {level(self.confidence_level)} confidence.{verdict}"


@dataclass(frozen=True, eq=False)
class _Shifted(Unchanged):
    ratios: Array

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        rescale(read_only(softmax(scores, np.empty_like(out)) if kind == "logits" else scores), self.ratios, out)


@dataclass(frozen=True, eq=False)
class _ShiftedPositive(_Shifted):
    READS_MATRIX = False

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        positive = short_of_certain(as_probabilities(scores, kind, out))
        negative = (1 - positive) * self.ratios[0]
        positive *= self.ratios[1]
        positive /= positive + negative


def _given(probs: Any, logits: Any) -> tuple[Scores, Kind]:
    kind, given = declared_scores(probs, logits, None)
    return shaped_scores(given, kind), kind


def checked_prior(given: Any, n_classes: int, argument: str, may_be_zero: bool = True) -> Array:
    if isinstance(given, PriorEstimate):
        given = given.prior if given.is_shifted else given.source
    shares = to_numbers(given, argument).astype(np.float64)
    if shares.size == 1 and n_classes == 2:
        shares = np.array([1 - shares.item(), shares.item()])
    least, total = (shares.min(), shares.sum()) if shares.shape == (n_classes,) else (0, 0)
    if not (least >= 0 and abs(total - 1) <= 0.011):
        alone = ", or the positive class's share alone" * (n_classes == 2)
        raise InputError(
            f"it is not {n_classes:,} shares that sum to 1", f"Give each class's share{alone}.", argument=argument
        )
    if not may_be_zero and least < _LEAST_SHARE:
        problem = f"class number {int(shares.argmin())} has a share of 0, so its probability cannot be rescaled"
        raise InputError(
            problem, "Every class must occur in the rows that the scores are calibrated for.", argument=argument
        )
    return np.asarray(shares / total)


def adjust_prior(probs: Any = None, *, logits: Any = None, source: Any, target: Any) -> Array:
    """Probabilities for a population whose classes have the shares `target`, from ones calibrated for `source`.

    Args:
        probs: Probabilities, (n, K) or (n,). Or pass `logits=`.
        source: Each class's share where the scores are calibrated; for two classes, the positive one's will do.
        target: The shares to adjust to, or what `estimate_prior` returned, which counts only if it shows a shift.

    Returns:
        Float64 probabilities in the shape of the scores.

    >>> adjust_prior([0.5], source=0.5, target=0.1).round(6).tolist()
    [0.1]
    """
    scores, kind = _given(probs, logits)
    family, classes = (_Shifted, scores.width) if scores.values.ndim == 2 else (_ShiftedPositive, 2)
    ratios = checked_prior(target, classes, "target") / checked_prior(source, classes, "source", may_be_zero=False)
    return recalibrated(family(ratios / ratios.max()), scores, kind)


def estimate_prior(
    probs: Any = None,
    *,
    logits: Any = None,
    source: Any,
    n_source: float = math.inf,
    sample_weight: Any = None,
    confidence_level: float = 0.95,
) -> PriorEstimate:
    """The classes' likeliest shares in unlabelled rows (Saerens et al. 2002), from scores calibrated for `source`.

    The estimate is as good as that calibration: fit a map with a bias for each class first, such as vector or beta.

    Args:
        probs: Probabilities, (n, K) or (n,). Or pass `logits=`.
        source: Each class's share where the scores are calibrated.
        n_source: How many rows they were calibrated on, whose noise widens the intervals. By default, there is none.
        sample_weight, confidence_level: As in `evaluate`.

    Returns:
        A `PriorEstimate`, whose `prior` has each class's share, between `low` and `high`.

    >>> round(estimate_prior([0.9] * 30 + [0.1] * 70, source=0.5).prior[1], 2)
    0.25
    """
    check_fraction("confidence_level", confidence_level)
    if not n_source > 0:
        raise InputError("it is not a number of rows", "Give one above 0.", argument="n_source")
    rows = in_two_columns(unlabelled(*_given(probs, logits), sample_weight=sample_weight))
    shares = checked_prior(source, rows.n_classes, "source", may_be_zero=False)
    parts = np.empty((len(rows), rows.n_classes), rows.scores.dtype)
    each_block(lambda part: as_probabilities(measured_scores(rows, part), rows.kind, parts[part]), *parts.shape)
    if all(np.ptp(some, axis=0).max() < _LEAST_SPREAD for some in (parts[:8], parts)):  # One class would take all.
        problem = "every row has the same probabilities, so they say nothing of the classes' shares"
        raise InputError(problem, "Give the shares, or rows that the model tells apart.")
    prior, converged = mixture_weights(parts, shares, rows.weights, Progress("Fitting"))
    errors, alpha = _standard_errors(parts, rows.weights, prior, shares, n_source), 1 - confidence_level
    tests = 1 if len(shares) == 2 else len(shares)
    reach, joint_reach = (normal_quantile(alpha / 2 / count) * errors for count in (1, tests))
    return PriorEstimate(
        prior=tuple(prior.tolist()),
        source=tuple(shares.tolist()),
        converged=converged,
        low=tuple(np.maximum(prior - reach, 0).tolist()),
        high=tuple(np.minimum(prior + reach, 1).tolist()),
        is_shifted=bool((np.abs(prior - shares) > joint_reach).any()),
        confidence_level=float(confidence_level),
    )


def _standard_errors(parts: Array, weights: Array | None, prior: Array, source: Array, n_source: float) -> Array:
    """By the delta method. The estimate makes each class's mean likelihood ratio, against the mixture, equal 1.

    That mean varies with the new rows, and with the source rows from which each class's look was learnt.
    """
    n, classes = parts.shape
    size = max(_MOST_CELLS // classes, _LEAST_ROWS_PER_CLASS * classes)
    rows = slice(None) if n <= size else np.random.default_rng(0).choice(n, size, replace=False)
    ratios = parts[rows] / source
    ratios /= (ratios @ prior)[:, None]
    share = np.full(len(ratios), 1 / len(ratios)) if weights is None else weights[rows] / weights[rows].sum()
    information = (ratios.T * share) @ ratios
    # Classes that look alike get vast errors, where a pseudo-inverse would give them none.
    influence = np.linalg.solve(information + 1e-12 * np.diag(1 + information.diagonal()), ratios.T)
    squares, of_class = influence**2, prior**2 / (n_source * source)
    of_new_rows = (squares @ share - (influence @ share) ** 2) / effective_rows(weights, n)
    of_source_rows = squares @ (share * (ratios @ of_class)) - of_class
    return np.asarray(np.sqrt(np.maximum(of_new_rows, 0) + np.maximum(of_source_rows, 0)))
