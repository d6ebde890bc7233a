"""The default fit: the usual map for the scores, guarded where its exact optimum would do harm."""

import math
from dataclasses import replace

import numpy as np

from calibrant._base.types import Array
from calibrant.data.arrays import random_rows
from calibrant.data.predictions import Predictions, measured_scores, predictions_of
from calibrant.data.scores import score_rows
from calibrant.recalibration.logistic import Beta
from calibrant.recalibration.maps import UNDERFLOW, FitContext, Map, as_logits, recalibrated, worth_of
from calibrant.recalibration.methods import default_method, fit_map, some_rows
from calibrant.recalibration.temperature import Temperature

_AMPLE_LOSS = 30.0  # The rows' total NLL, from which an optimum is steady. A few errors, or near misses, give less.
_MOST_SLACK = 4.0  # How much total NLL may be given up, where the rows have none.
_HALVINGS = 20
_LIMITS = 1.5 * 1.25 ** np.arange(14)
_MOST_SEARCHED = 1 << 18  # Scores, among which the limit is chosen.

HELD_BACK = "These rows hold few errors to learn from, so the probabilities move only as far as the evidence demands."


def fit_default(predictions: Predictions, job: FitContext) -> Map:
    """A temperature, or beta for one score per row."""
    method = default_method(predictions.view)
    exact = fit_map(method, predictions, first := replace(job, notes=[]))
    assert isinstance(exact, (Temperature, Beta))
    fitted, notes = exact, first.notes
    if _has_zeros(predictions, exact) and (limit := _likeliest_limit(method, predictions, exact.limit or math.inf)):
        fitted = fit_map(method, predictions, second := replace(job, notes=[], limit=limit))  # type: ignore[assignment]
        notes = second.notes
    if (loss := _total_loss(fitted, predictions, _AMPLE_LOSS)) >= _AMPLE_LOSS:
        job.notes += notes
        return fitted
    unchanged = Temperature(1.0, exact.limit) if isinstance(exact, Temperature) else Beta(1.0, 1.0, 0.0, exact.limit)
    share = _least_share(unchanged, fitted, predictions, loss + _MOST_SLACK * (1 - loss / _AMPLE_LOSS))
    job.notes += [*notes, HELD_BACK]
    return _between(unchanged, fitted, share)


def _has_zeros(predictions: Predictions, exact: Temperature | Beta) -> bool:
    """Whether the fit depends on what a probability of 0 is read as."""
    if isinstance(exact, Temperature):
        return exact.limit is not None
    scores = measured_scores(predictions)
    return bool(np.isinf(scores).any() if predictions.kind == "logits" else scores.min() <= 0 or scores.max() >= 1)


def _likeliest_limit(method: str, predictions: Predictions, longest: float) -> float | None:
    """Zeros from votes or rounding are often wrong. Read as long odds, they would bend the map for every other row."""
    n = len(predictions)
    size = max(_MOST_SEARCHED // predictions.scores.width, 2_000)
    if n > size and predictions.design.worth is None:
        predictions = some_rows(predictions, random_rows(n, size))

    def loss(limit: float) -> float:
        return _total_loss(fit_map(method, predictions, FitContext(limit=limit)), predictions)

    # No other score is cut, so that the rows keep their order.
    logits = as_logits(measured_scores(predictions), predictions.kind)
    gaps = np.abs(logits) if logits.ndim == 1 else logits.max(axis=1, keepdims=True) - logits
    limits = _LIMITS[(gaps.max(where=gaps < UNDERFLOW, initial=0) < _LIMITS) & (longest > _LIMITS)]
    losses = {limit: loss(limit) for limit in (longest, *limits.tolist())}
    best = min(losses, key=losses.__getitem__)
    return best if losses[best] < losses[longest] - 1 else None  # One more parameter must earn its place (Akaike).


def _total_loss(fitted: Map, predictions: Predictions, enough: float = math.inf) -> float:
    """The NLL summed over effective rows. It stops at `enough`, which the first few rows usually reach."""
    n, weights, kept, labels = len(predictions), predictions.weights, predictions.kept, predictions.labels
    unit = 1.0 if weights is None else worth_of(predictions) / float(weights.sum())
    total, size = 0.0, max(_MOST_SEARCHED // 4 // predictions.scores.width, 1)
    for start in range(0, n, size):
        rows = slice(start, start + size)
        scores = score_rows(predictions.scores, rows if isinstance(kept, slice) else kept[rows])
        losses: Array = predictions_of(
            labels[rows], "probs", recalibrated(fitted, scores, predictions.kind)
        ).log_losses()
        total += unit * float(losses.sum() if weights is None else losses @ weights[rows])
        if total >= enough:
            break
    return total


def _least_share(start: Map, end: Map, predictions: Predictions, allowed: float) -> float:
    """How far from `start` towards `end` a map must lie for its total NLL to be within what is allowed."""

    def will_do(share: float) -> bool:
        return _total_loss(_between(start, end, share), predictions, allowed) < allowed

    if will_do(0.0):
        return 0.0
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if will_do(middle) else (middle, high)
    return high


def _between(start: Map, end: Map, share: float) -> Map:
    ends = end.parameters()
    moved = {name: x + share * (ends[name] - x) for name, x in start.parameters().items() if x is not None}
    return replace(start, **moved)
