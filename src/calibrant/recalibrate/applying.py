"""Scores of any shape through a map, in one pass that also checks them."""

from typing import Any

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.shares import count_outside, count_unnormalised, share_the_rest
from calibrant.predictions import Kind, Predictions
from calibrant.predictions.checks import sum_slack
from calibrant.predictions.scores import Scores
from calibrant.recalibrate.forms import (
    as_probabilities,
    bare,
    each_block,
    positive_score,
    short_of_certain,
    two_columns,
)
from calibrant.recalibrate.maps import Map

_LARGE_LOGIT = 3e38


def unlabelled(scores: Scores, kind: Kind, **inputs: Any) -> Predictions:
    """Scores that have passed the checks that labelled ones do. Every label is 0."""
    return bare(np.zeros(len(scores.values), np.int64), kind, scores, **inputs)


def _is_plain(block: Array, kind: Kind, precision: int) -> bool:
    """Whether the checks would surely pass."""
    if kind == "logits":
        return not count_outside(block.ravel(), -_LARGE_LOGIT, _LARGE_LOGIT)
    if count_outside(block.ravel(), 0.0, 1.0):
        return False
    return block.ndim == 1 or not count_unnormalised(block, sum_slack(precision) * 0.9)


def recalibrated(fitted: Map, scores: Scores, kind: Kind) -> Array:
    """Float64 probabilities of the same shape."""
    out, is_checked = np.empty(scores.values.shape), False

    def fill(rows: slice) -> None:
        nonlocal is_checked
        block, part = scores.block(rows), out[rows]
        if not (is_checked or _is_plain(block, kind, scores.precision)):
            unlabelled(scores, kind)
            is_checked = True
        _map_block(fitted, block, kind, part)
        if scores.choices is not None:  # A choice that a question does not offer takes no share.
            short_of_certain(part)[np.arange(part.shape[1]) >= scores.choices[rows, None]] = 0
            part /= part.sum(axis=1, keepdims=True)
        short_of_certain(part)

    each_block(fill, len(out), scores.width, threaded=not fitted.IS_THREADED)
    return out


def _map_block(fitted: Map, scores: Array, kind: Kind, out: Array) -> None:
    n = len(scores)
    if (scores.ndim == 2) == fitted.READS_MATRIX:
        fitted(scores, kind, out)
    elif scores.ndim == 1:
        fitted(two_columns(scores, kind), kind, both := np.empty((n, 2)))
        out[:] = both[:, 1]
    elif scores.shape[1] == 2:
        fitted(read_only(positive_score(scores, kind)), kind, second := np.empty(n))
        out[:, 0], out[:, 1] = 1 - second, second
    else:
        tops, probabilities = scores.argmax(axis=1), as_probabilities(scores, kind, out)
        before = (probabilities if kind == "logits" else scores).take(tops + np.arange(0, out.size, out.shape[1]))
        fitted(read_only(before), "confidence", confidence := np.empty(n))
        share_the_rest(out, tops, short_of_certain(confidence))
