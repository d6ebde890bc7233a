"""Reduce each row of scores to what is binned, and to its losses.

`slack` is None for logits; for probabilities it is how far a row's sum may be from 1. A row's `outcome` is 0 or 1,
or DOUBTFUL more if its scores need a closer look. A row whose label is not a class is skipped: what is written for it
means nothing. The kernels return how many rows are neither. `brier` and `nll` are both None if they are not wanted.

A matrix's row first becomes five moments: its top score, its label's score, whether the label is the first top class,
and the sum and sum of squares of its terms. Those are the probabilities, with a sum of NaN if one is negative; or
exp(logit - top) for all but the first top class, whose 1 would swallow the small terms in float32.
"""

from typing import Any

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel, step
from calibrant._kernels.lanes import (
    LANES,
    as_lanes,
    larger,
    largest,
    leading,
    load,
    prefetch,
    smaller,
    smallest,
    store,
    total,
    where,
)
from calibrant._kernels.simd import exp_below_zero, log, log_one_plus, logistic, widened

DOUBTFUL = 2
MOMENTS = 5

_AHEAD = 2048  # How many scores ahead to ask memory for.
_CHUNK = 32  # A lane adds this many terms in the scores' own precision, then carries into float64.


@step
def row_maximum(scores: Array, i: int) -> Any:
    top = _filled(-np.inf, scores)
    for k in range(0, scores.shape[1], LANES):
        top = larger(top, _scores_at(scores, i, k, -np.inf))
    return largest(top)


@step
def _scores_at(scores: Array, i: int, k: int, absent: float) -> Any:
    count = scores.shape[1] - k
    values = widened(load(scores, (i, k), count))
    return values if count >= LANES else where(leading(count), values, absent)


@step
def _score_at(scores: Array, i: int, k: int) -> Any:
    return largest(widened(as_lanes(scores[i, k], scores)))


@step
def _filled(value: float, scores: Array) -> Any:
    """In the type that the scores are computed in."""
    return as_lanes(value, widened(as_lanes(0, scores)))


@step
def _is_tied_earlier(scores: Array, i: int, label: int, top: float) -> bool:
    ties = as_lanes(0, np.int32)
    for k in range(0, label, LANES):
        ties += (widened(load(scores, (i, k), label - k)) == top) & leading(label - k)
    return bool(total(ties) > 0)


@step
def _next_measured(labels: Array, i: int, classes: int) -> int:
    while i < labels.size and not 0 <= labels[i] < classes:
        i += 1
    return i


@kernel
def logit_moments(scores: Array, labels: Array, moments: Array, squares: Array | None) -> None:
    """For many classes: the lanes run along each row of C-contiguous `scores`. The squares go apart, if wanted."""
    n, classes = scores.shape
    whole = classes - classes % LANES
    i = _next_measured(labels, 0, classes)
    top = row_maximum(scores, min(i, n - 1))
    while i < n:
        # The next row's maximum is taken in the same loop, so memory and arithmetic overlap.
        following = _next_measured(labels, i + 1, classes)
        ahead = min(following, n - 1)
        high, ties = _filled(-np.inf, scores), as_lanes(0, np.int32)
        sums = square_sums = as_lanes(0, np.float64)
        for start in range(0, whole, _CHUNK * LANES):
            part = part_squares = _filled(0, scores)
            for k in range(start, min(start + _CHUNK * LANES, whole), LANES):
                prefetch(scores, (ahead, k + _AHEAD))
                high = larger(high, widened(load(scores, (ahead, k), LANES)))
                terms, ties = _terms(widened(load(scores, (i, k), LANES)) - top, ties)
                part += terms
                part_squares += terms * terms
            sums += part
            square_sums += part_squares
        terms, ties = _terms(_scores_at(scores, i, whole, -np.inf) - top, ties)
        picked, tied = _score_at(scores, i, labels[i]), total(ties) - 1
        is_right = picked == top and not (tied and _is_tied_earlier(scores, i, labels[i], top))
        moments[0, i], moments[1, i], moments[2, i], moments[3, i] = top, picked, is_right, total(sums + terms) + tied
        if squares is not None:
            squares[i] = total(square_sums + terms * terms) + tied
        i, top = following, largest(larger(high, _scores_at(scores, ahead, whole, -np.inf)))


@step
def _terms(shifted: Any, ties: Any) -> tuple[Any, Any]:
    is_top = shifted == 0
    return where(is_top, 0, exp_below_zero(shifted)), ties + is_top


@kernel
def probability_moments(scores: Array, labels: Array, moments: Array, squares: Array | None) -> None:
    """As `logit_moments`."""
    n, classes = scores.shape
    whole = classes - classes % LANES
    for i in range(n):
        if not 0 <= labels[i] < classes:
            continue
        high = low = _filled(0, scores)
        sums = square_sums = as_lanes(0, np.float64)
        for start in range(0, whole, _CHUNK * LANES):
            part = part_squares = _filled(0, scores)
            for k in range(start, min(start + _CHUNK * LANES, whole), LANES):
                terms = widened(load(scores, (i, k), LANES))
                high, low = larger(high, terms), smaller(low, terms)
                part += terms
                part_squares += terms * terms
            sums += part
            square_sums += part_squares
        terms = _scores_at(scores, i, whole, 0.0)
        top, picked, row_sum = largest(larger(high, terms)), _score_at(scores, i, labels[i]), total(sums + terms)
        is_right = picked == top
        if is_right & (top < 0.51 * row_sum):  # A clear majority cannot be tied.
            is_right = not _is_tied_earlier(scores, i, labels[i], top)
        row_sum = row_sum if smallest(smaller(low, terms)) >= 0 else np.nan
        moments[0, i], moments[1, i], moments[2, i], moments[3, i] = top, picked, is_right, row_sum
        if squares is not None:
            squares[i] = total(square_sums + terms * terms)


@kernel
def reduce_moments(
    moments: Array, classes: int, labels: Array, slack: Any, values: Array, outcomes: Array, brier: Any, nll: Any
) -> int:
    """`moments[moment, row]`."""
    clean = as_lanes(0, np.int32)
    for i in range(0, labels.size, LANES):
        count = labels.size - i
        top, picked, is_right = load(moments, (0, i), count), load(moments, (1, i), count), load(moments, (2, i), count)
        row = top, picked, is_right > 0, load(moments, (3, i), count), load(moments, (4, i), count)
        clean += _finish(row, i, slack, values, outcomes, brier, nll) & _is_class(load(labels, (i,), count), classes)
    return int(total(clean))


@step
def _is_class(label: Any, classes: int) -> Any:
    return (label >= 0) & (label < classes)


@kernel
def reduce_columns(
    columns: Array,
    tile: Array,
    labels: Array,
    slack: float | None,
    values: Array,
    outcomes: Array,
    brier: Any,
    nll: Any,
) -> int:
    """For few classes, or a matrix stored by column: each lane is a row. `columns[class, row]` has any layout.

    `tile[class, lane]` is work space.
    """
    classes, n = columns.shape
    clean = as_lanes(0, np.int32)
    for i in range(0, n, LANES):
        wide_label = load(labels, (i,), n - i)
        label, winner = as_lanes(wide_label, np.int32), as_lanes(0, np.int32)
        top = picked = as_lanes(-np.inf, tile)
        for k in range(classes):
            prefetch(columns, (k, i + 2 * LANES))
            scores = widened(load(columns, (k, i), n - i))
            store(tile, (k, 0), LANES, scores)
            picked, winner, top = where(label == k, scores, picked), where(scores > top, k, winner), larger(scores, top)
        sums = squares = as_lanes(0, np.float64)
        for start in range(0, classes, _CHUNK):
            part = part_squares = as_lanes(0, tile)
            for k in range(start, min(start + _CHUNK, classes)):
                scores = load(tile, (k, 0), LANES)
                terms = where(winner == k, 0, exp_below_zero(scores - top)) if slack is None else scores
                part += terms if slack is None else where(scores < 0, np.nan, terms)
                part_squares += terms * terms
            sums += part
            squares += part_squares
        is_sound = _finish((top, picked, winner == label, sums, squares), i, slack, values, outcomes, brier, nll)
        clean += is_sound & _is_class(wide_label, classes)
    return int(total(clean))


@step
def _finish(moments: Any, i: int, slack: float | None, values: Array, outcomes: Array, brier: Any, nll: Any) -> Any:
    """Write the results of the rows from `i` on. Gives those that exist and are not doubtful."""
    top, picked, is_right, sums, squares = moments
    count = values.size - i
    if slack is None:
        is_sound = (top - top == 0) & (sums >= 0)
        value = 1 / (1 + sums)
    else:
        is_sound = (top <= 1) & (sums <= 1 + slack) & (sums >= 1 - slack)
        value = as_lanes(smaller(top, 1), np.float64)
    store(values, (i,), count, value)
    store(outcomes, (i,), count, where(is_sound, as_lanes(0, np.int32), DOUBTFUL) + is_right)
    if brier is not None:
        wide = as_lanes(picked, np.float64)
        if slack is None:
            error = ((1 + squares) * value - 2 * as_lanes(exp_below_zero(picked - top), np.float64)) * value + 1
            loss = log_one_plus(sums) - (wide - top)
        else:
            error = squares - 2 * wide + 1
            loss = 0 - log(larger(smaller(wide, 1), 0))
        store(brier, (i,), count, larger(error, 0))
        store(nll, (i,), count, loss)
    return is_sound & leading(count)


@kernel
def reduce_log_odds(logits: Array, labels: Array, values: Array, outcomes: Array, brier: Any, nll: Any) -> int:
    """For one logit per row. float64 values keep logits up to 36 apart from certainty."""
    clean = as_lanes(0, np.int32)
    for i in range(0, logits.size, LANES):
        count = logits.size - i
        logit, label = as_lanes(load(logits, (i,), count), np.float64), load(labels, (i,), count)
        value, is_one = logistic(logit), label == 1
        store(values, (i,), count, value)
        store(outcomes, (i,), count, where(logit == logit, as_lanes(0, np.int32), DOUBTFUL) + is_one)
        if brier is not None:
            store(brier, (i,), count, (value - is_one) * (value - is_one))
            small = exp_below_zero(smaller(logit, 0 - logit))
            store(nll, (i,), count, larger(where(is_one, 0 - logit, logit), 0) + log_one_plus(small))
        clean += (logit == logit) & (is_one | (label == 0)) & leading(count)
    return int(total(clean))


@kernel
def probability_losses(values: Array, outcomes: Array, brier: Array, nll: Array) -> None:
    """For one checked probability per row, which needs no reducing."""
    for i in range(0, values.size, LANES):
        count = values.size - i
        value, is_one = as_lanes(load(values, (i,), count), np.float64), load(outcomes, (i,), count) > 0
        store(brier, (i,), count, (value - is_one) * (value - is_one))
        store(nll, (i,), count, 0 - log(where(is_one, value, 1 - value)))
