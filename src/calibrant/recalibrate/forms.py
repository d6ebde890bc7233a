"""The forms in which maps read blocks of scores: as logits or probabilities, in two columns or in one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.logarithm import log_odds, log_of_mixture
from calibrant.kernels.pool import blocks, map_spans
from calibrant.kernels.shares import keep_from_certainty, rescale
from calibrant.kernels.softmax import sigmoid, softmax
from calibrant.predictions import Kind, Predictions
from calibrant.predictions.scores import Scores

_CELLS_PER_BLOCK = 1 << 16


def each_block(work: Callable[[slice], object], rows: int, width: int, threaded: bool = True) -> None:
    """Call `work` on slices of the rows that stay in cache. A row costs `width`."""
    if rows * width <= _CELLS_PER_BLOCK:
        work(slice(None))
    else:
        map_spans(
            lambda a, b: [work(part) for part in blocks(a, b, width, _CELLS_PER_BLOCK)], rows, 4 * width * threaded
        )


def taken(scores: Scores, rows: slice | Array) -> Scores:
    return Scores(scores.values[rows], scores.precision, None if scores.choices is None else scores.choices[rows])


def measured_scores(predictions: Predictions, rows: slice = slice(None)) -> Array:
    """A block of the measured rows."""
    kept = predictions.kept
    return predictions.scores.block(rows if isinstance(kept, slice) else kept[rows])


def bare(labels: Array, kind: Kind, scores: Array | Scores, **inputs: Any) -> Predictions:
    """Predictions whose kind of score is a value."""
    return Predictions(labels, **{kind: scores}, **inputs)  # type: ignore[arg-type]


def logarithm(values: Array, dtype: Any, scale: float = 1.0, shift: float = 0.0) -> Array:
    """Of scale * values + shift; -inf where that is not above 0."""
    if dtype == np.float32:  # NumPy's is vectorised in this precision alone.
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.maximum(values * scale + shift, 0)))
    out = np.empty(values.shape)
    log_of_mixture(read_only(values.ravel()), scale, shift, out.ravel())
    return out


def as_logits(scores: Array, kind: Kind, dtype: Any = np.float64) -> Array:
    """A matrix as logits, or one score per row as log-odds. `dtype` is that of a matrix of logarithms."""
    if kind == "logits":
        return scores
    if scores.ndim == 2:
        return logarithm(scores, dtype)
    out = np.empty(len(scores))
    log_odds(read_only(scores), out)
    return read_only(out)


def as_probabilities(scores: Array, kind: Kind, out: Array) -> Array:
    if scores.ndim == 2 and kind == "logits":
        softmax(scores, out)
    elif scores.ndim == 2:
        rescale(read_only(scores), np.ones(scores.shape[1]), out)
    elif kind == "logits":
        sigmoid(read_only(scores), out)
    else:
        np.maximum(np.minimum(scores, 1, out=out), 0, out=out)
    return out


def short_of_certain(probabilities: Array) -> Array:
    """Never exactly 0 or 1, so that no outcome is impossible. Changes its argument, which is C-contiguous."""
    keep_from_certainty(probabilities.ravel())
    return probabilities


def two_columns(scores: Array, kind: Kind) -> Array:
    out = np.empty((len(scores), 2))
    if kind == "logits":
        np.minimum(-scores, 0, out=out[:, 0])
        np.minimum(scores, 0, out=out[:, 1])
    else:
        np.subtract(1, as_probabilities(scores, kind, out[:, 1]), out=out[:, 0])
    return out


def positive_score(scores: Array, kind: Kind) -> Array:
    """Two columns as the probability, or the log-odds, of the second."""
    if kind == "logits":
        return np.asarray(np.subtract(scores[:, 1], scores[:, 0], dtype=np.float64))
    return np.ascontiguousarray(scores[:, 1])


def in_two_columns(predictions: Predictions) -> Predictions:
    """The rows as they are if they have a column per class, or else with one made for each of the two."""
    if predictions.view == "top-label":
        return predictions
    kind: Kind = "logits" if predictions.kind == "logits" else "probs"
    weights = predictions.pairs.weights  # This checks the scores as they were given.
    scores = two_columns(measured_scores(predictions), kind)
    return bare(predictions.labels, kind, scores, sample_weight=weights, _check_scores=False)


def in_one_column(predictions: Predictions) -> Predictions:
    """The rows with one score each: as given, or the second of two classes', or else the top class's."""
    if predictions.view != "top-label":
        return predictions
    pairs, kind = predictions.pairs, predictions.kind
    if predictions.n_classes > 2:
        return bare(pairs.outcomes, "confidence", pairs.values, sample_weight=pairs.weights)
    return bare(
        predictions.labels, kind, positive_score(measured_scores(predictions), kind), sample_weight=pairs.weights
    )


def with_probabilities(predictions: Predictions, probabilities: Array) -> Predictions:
    """The measured rows with other scores."""
    names, labels = predictions.classes, predictions.labels
    takes_numbers = names is None or all(isinstance(name, str) for name in names)
    return bare(
        labels if takes_numbers else np.fromiter(names or (), object)[labels],
        "confidence" if predictions.kind == "confidence" else "probs",
        probabilities,
        sample_weight=predictions.weights,
        classes=names,
        **{
            name: getattr(predictions, name) for name in ("ids", "by", "cluster", "name", "left_out", "source", "notes")
        },
    )
