"""What every fitted map is, the forms in which it reads scores, and how scores go through it."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from calibrant._base.progress import Progress
from calibrant._base.types import Array, Kind, read_only
from calibrant._base.wording import plural
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.softmax import (
    count_outside,
    count_unnormalised,
    keep_from_certainty,
    log_odds,
    log_of_mixture,
    rescale,
    share_the_rest,
    sigmoid,
    softmax,
)
from calibrant.data.predictions import Predictions, measured_scores, predictions_of
from calibrant.data.rows import Rows
from calibrant.data.scores import Scores, sum_slack, two_columns

_CELLS_PER_BLOCK = 1 << 17

UNDERFLOW = 746.0  # exp(-746) is 0.
ENDLESS = 1e100  # A wider gap in logits counts as infinite, so that no sum of gaps overflows.

_LARGE_LOGIT = 3e38


def each_block(work: Callable[[slice], object], rows: int, width: int, threaded: bool = True) -> None:
    """Call `work` on slices of the rows that stay in cache. A row costs `width`."""
    if rows * width <= _CELLS_PER_BLOCK:
        work(slice(None))
    else:
        map_spans(
            lambda a, b: [work(part) for part in blocks(a, b, width, _CELLS_PER_BLOCK)], rows, 4 * width * threaded
        )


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
    return predictions_of(predictions.labels, kind, scores, sample_weight=weights, _check_scores=False)


def in_one_column(predictions: Predictions) -> Predictions:
    """The rows with one score each: as given, or the second of two classes', or else the top class's."""
    if predictions.view != "top-label":
        return predictions
    pairs, kind = predictions.pairs, predictions.kind
    if predictions.n_classes > 2:
        return predictions_of(pairs.outcomes, "confidence", pairs.values, sample_weight=pairs.weights)
    return predictions_of(
        predictions.labels, kind, positive_score(measured_scores(predictions), kind), sample_weight=pairs.weights
    )


@dataclass
class FitContext:
    """What one fit is told besides its rows, and what it has to say. `limit` is the gap in logits to read a 0 as."""

    n_bins: int | None = None
    progress: Progress = field(default_factory=Progress)
    notes: list[str] = field(default_factory=list)
    limit: float | None = None
    n_errors: int = 0  # The outcomes that had probability 0, where the rows only stand in for others.


@dataclass(frozen=True, eq=False)
class Map(ABC):
    """A method's parameters, which are its fields: floats, None or float64 arrays."""

    READS_MATRIX: ClassVar[bool]  # Or else one score per row.
    IS_THREADED: ClassVar[bool] = False  # Whether one call uses every core by itself.
    TAKES_BINS: ClassVar[bool] = False
    LEAST_ROWS: ClassVar[int] = 0  # For "auto" to try it.
    ROWS_PER_CLASS: ClassVar[int] = 0  # The same, for a map with parameters for each class, which needs their scores.
    SHIFTS_CLASSES: ClassVar[bool] = True  # Whether it can mend a leaning to one class, as a temperature cannot.
    IS_LAYER: ClassVar[bool] = False  # Whether `CalibratorModule` can run it.
    FITS_IN_PASSES: ClassVar[bool] = False  # Whether it can be fitted without holding the rows.

    @classmethod
    def is_slow(cls, n: int, n_classes: int) -> bool:
        """Whether "auto" should leave it out at this size."""
        return False

    @classmethod
    @abstractmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self: ...

    @abstractmethod
    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        """Fill `out` with the new probabilities of a block of checked scores. Both are C-contiguous."""

    @abstractmethod
    def is_valid(self, n_classes: int) -> bool:
        """Whether finite parameters read from a file have the shapes and ranges that a fit gives."""

    def parameters(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}


@dataclass(frozen=True, eq=False)
class Unchanged(Map):
    """The model's own probabilities."""

    READS_MATRIX, SHIFTS_CLASSES, IS_LAYER = True, False, True

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        predictions.check_scores()
        return cls()

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        return as_probabilities(scores, kind, out)

    def is_valid(self, n_classes: int) -> bool:
        return True


def effective_rows(weights: Array | None, n: int) -> float:
    """How many unweighted rows these are worth (Kish). Smoothing and penalties count in these."""
    return n if weights is None else float(weights.sum() ** 2 / np.square(weights).sum())


def worth_of(predictions: Predictions) -> float:
    """The effective number of rows that these are, or stand in for."""
    return predictions.design.worth or effective_rows(predictions.weights, len(predictions))


def least_mask(typical_gap: float) -> float:
    """The gap in logits from which a score is a mask such as -1e9, which stands for a probability of 0."""
    return min(max(UNDERFLOW, 100 * typical_gap), ENDLESS)


def certain_errors(predictions: Predictions, mask: float = math.inf) -> tuple[int, float]:
    """How many outcomes had probability 0, and the largest loss of the others. Bad scores are refused."""

    def of(rows: Rows, _: slice) -> tuple[int, float]:
        if (largest := float(rows.nll.max())) < mask:
            return 0, largest
        possible = rows.nll < mask
        return int(np.count_nonzero(~possible)), float(rows.nll.max(where=possible, initial=0))

    counts, losses = zip(*predictions.map_rows(of, with_losses=True), strict=True)
    return sum(counts), max(losses)


def limit_on_gaps(n_errors: int, largest_loss: float, n_classes: int, job: FitContext) -> float | None:
    """Where an outcome had probability 0, the gap in logits to read such a 0 as: no scaling could mend it otherwise.

    Unless the job names one, it makes that outcome half as likely as the least likely other, and at most 0.01 / K.
    """
    if not n_errors:
        return job.limit
    limit = job.limit or max(largest_loss + math.log(2), math.log(100 * n_classes))
    job.notes.append(
        f"The outcome had probability 0 in {plural(job.n_errors or n_errors, 'row')}, "
        f"so odds longer than exp({limit:.3g}) to 1 are read as those odds."
    )
    return limit


def are_numbers(*values: object) -> bool:
    return all(isinstance(value, float) for value in values)


def has_shape(value: object, *shape: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape == shape


def unlabelled(scores: Scores, kind: Kind, **inputs: Any) -> Predictions:
    """Scores that have passed the checks that labelled ones do. Every label is 0."""
    return predictions_of(np.zeros(len(scores.values), np.int64), kind, scores, **inputs)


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
