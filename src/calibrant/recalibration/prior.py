"""Prior shift: the classes have become more or less common, while each still looks as it did."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.progress import Progress
from calibrant._base.types import Array, Kind, read_only
from calibrant._kernels.softmax import rescale, softmax
from calibrant.data.arrays import to_numbers
from calibrant.data.predictions import measured_scores
from calibrant.data.scores import Scores, declared_scores, shaped_scores
from calibrant.recalibration.maps import (
    Unchanged,
    as_probabilities,
    each_block,
    in_two_columns,
    recalibrated,
    short_of_certain,
    unlabelled,
)
from calibrant.recalibration.solvers import mixture_weights

_LEAST_SPREAD = 1e-6
_LEAST_SHARE = 1e-150  # Any less counts as 0.


@dataclass(frozen=True)
class PriorEstimate:
    """Each class's estimated share of the new rows. For one score per row, (negative, positive)."""

    prior: tuple[float, ...]
    source: tuple[float, ...]
    converged: bool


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
    shares = to_numbers(given.prior if isinstance(given, PriorEstimate) else given, argument).astype(np.float64)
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
        target: The shares to adjust to, or what `estimate_prior` returned.

    Returns:
        Float64 probabilities in the shape of the scores.

    >>> adjust_prior([0.5], source=0.5, target=0.1).round(6).tolist()
    [0.1]
    """
    scores, kind = _given(probs, logits)
    family, classes = (_Shifted, scores.width) if scores.values.ndim == 2 else (_ShiftedPositive, 2)
    ratios = checked_prior(target, classes, "target") / checked_prior(source, classes, "source", may_be_zero=False)
    return recalibrated(family(ratios / ratios.max()), scores, kind)


def estimate_prior(probs: Any = None, *, logits: Any = None, source: Any, sample_weight: Any = None) -> PriorEstimate:
    """The classes' likeliest shares in unlabelled rows (Saerens et al. 2002), from scores calibrated for `source`.

    The estimate is as good as that calibration: fit a map with a bias for each class first, such as vector or beta.

    Returns:
        A `PriorEstimate`, whose `prior` has each class's share.

    >>> round(estimate_prior([0.9] * 30 + [0.1] * 70, source=0.5).prior[1], 2)
    0.25
    """
    rows = in_two_columns(unlabelled(*_given(probs, logits), sample_weight=sample_weight))
    shares = checked_prior(source, rows.n_classes, "source", may_be_zero=False)
    parts = np.empty((len(rows), rows.n_classes), rows.scores.dtype)
    each_block(lambda part: as_probabilities(measured_scores(rows, part), rows.kind, parts[part]), *parts.shape)
    if all(np.ptp(some, axis=0).max() < _LEAST_SPREAD for some in (parts[:8], parts)):  # One class would take all.
        problem = "every row has the same probabilities, so they say nothing of the classes' shares"
        raise InputError(problem, "Give the shares, or rows that the model tells apart.")
    prior, converged = mixture_weights(parts, shares, rows.weights, Progress("Fitting"))
    return PriorEstimate(tuple(prior.tolist()), tuple(shares.tolist()), converged)
