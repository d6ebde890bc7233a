"""Temperature scaling: the exact optimum of the NLL, in a few passes over the logits."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from calibrant._base.types import Array, Kind, read_only
from calibrant._kernels.fits import tempered_columns, tempered_rows
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.lanes import LANES
from calibrant._kernels.softmax import FEW_CLASSES, softmax
from calibrant.data.predictions import Predictions, measured_scores, row_keys
from calibrant.data.scores import Scores, score_rows
from calibrant.recalibration.maps import (
    ENDLESS,
    FitContext,
    Map,
    are_numbers,
    as_logits,
    as_probabilities,
    certain_errors,
    each_block,
    has_shape,
    in_two_columns,
    least_mask,
    limit_on_gaps,
)
from calibrant.recalibration.solvers import LAST_STEP, Moments, NoOptimum, mixture_weights, solve_temperature
from calibrant.stats.scoring import class_weights

_LEAST_SAMPLE, _SAMPLE_STRIDE = 500, 7  # A prime, since rows often repeat in rounds of classes.
_LAST_SINGLE_STEP, _LAST_SAMPLE_STEP = 1e-2, 0.1  # Enough for float32, and for a start.
_SUSPECT = 30.0  # Few models need so high a temperature.

# Sums some work over all the batches. One with no rows comes as its counts of rows left out.
OverBatches = Callable[[Callable[[Iterable[Any]], Any]], Any]


def batch_moments(logits: Array, labels: Array, weights: Array | None, beta: float, limit: float = math.inf) -> Moments:
    """The moments of C-contiguous logits. Rows with a negative label are skipped; gaps are cut at `limit`."""
    if beta == 0:
        return _flat_moments(logits, labels, weights, limit)
    sums, logits = np.zeros(6), read_only(logits)
    given = read_only(labels), None if weights is None else read_only(weights), beta, limit, sums
    if logits.shape[1] <= FEW_CLASSES:
        tempered_columns(logits.T, np.empty((logits.shape[1], LANES), logits.dtype), *given)
    else:
        tempered_rows(logits, *given)
    return Moments(*sums.tolist())


def _flat_moments(logits: Array, labels: Array, weights: Array | None, limit: float) -> Moments:
    kept = labels >= 0
    gaps = _gaps(logits[kept], limit)
    weights = np.ones(len(gaps)) if weights is None else weights[kept]
    finite = gaps != math.inf
    mean = (gaps / finite.sum(axis=1, keepdims=True)).sum(axis=1, where=finite)
    columns = gaps[np.arange(len(gaps)), labels[kept]], mean, _nearest(gaps)
    label_gap, mean, nearest = (float(weights @ np.minimum(column, ENDLESS)) for column in columns)
    return Moments(float(weights.sum()), float(weights @ weights), label_gap, mean, nearest=nearest)


def _gaps(logits: Array, limit: float) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.minimum(np.subtract(logits.max(axis=1, keepdims=True), logits, dtype=np.float64), limit))


def _nearest(gaps: Array) -> Array:
    nearest = gaps.min(axis=1, where=gaps > 0, initial=math.inf)
    return np.where(np.isfinite(nearest), nearest, 0.0)


@dataclass(frozen=True)
class TemperedRows:
    scores: Scores
    kind: Kind
    labels: Array
    weights: Array | None
    limit: float = math.inf

    @classmethod
    def of(cls, predictions: Predictions, limit: float | None) -> "TemperedRows":
        weights = predictions.weights
        if weights is not None and not isinstance(predictions.kept, slice):
            weights = np.zeros(len(predictions.class_numbers))
            weights[predictions.kept] = predictions.weights
        return cls(predictions.scores, predictions.kind, predictions.class_numbers, weights, limit or math.inf)

    def every(self, stride: int) -> "TemperedRows":
        """Of the rows that are not skipped."""
        rows = slice(None, None, stride) if self.labels.min() >= 0 else np.flatnonzero(self.labels >= 0)[::stride]
        labels, weights = self.labels[rows].copy(), None if self.weights is None else self.weights[rows].copy()
        return TemperedRows(score_rows(self.scores, rows), self.kind, labels, weights, self.limit)

    def moments(self, beta: float) -> Moments:
        n, width = self.scores.values.shape
        is_free = self.scores.is_ready and self.kind == "logits" and beta > 0

        def of(part: slice) -> Moments:
            weights = None if self.weights is None else self.weights[part]
            logits = as_logits(self.scores.block(part), self.kind, self.scores.dtype)
            return batch_moments(logits, self.labels[part], weights, beta, self.limit)

        def span(start: int, stop: int) -> list[Moments]:
            return [of(part) for part in ([slice(start, stop)] if is_free else blocks(start, stop, width))]

        return Moments(*map(sum, zip(*(part for parts in map_spans(span, n, width) for part in parts), strict=True)))

    def start(self, n: int) -> float:
        """A first temperature on the logits' own scale: for many rows, the optimum of a sample of them."""
        if n >= _LEAST_SAMPLE * _SAMPLE_STRIDE:
            sample = self.every(_SAMPLE_STRIDE)
            return solve_temperature(sample.moments, sample.start(len(sample.labels)), _LAST_SAMPLE_STEP)[0]
        return self.typical_gap(n) / 2 or 1.0

    def typical_gap(self, n: int) -> float:
        """Between the top two classes, in a few of the rows; 0 if they show none."""
        nearest = _nearest(_gaps(as_logits(self.every(n // 32 + 1).scores.block(), self.kind), self.limit))
        nearest = np.sort(nearest[nearest > 0])
        return float(nearest[nearest.size // 2]) if nearest.size else 0.0


def masked_outcomes(predictions: Predictions) -> tuple[int, float]:
    """`certain_errors`, with masks judged on the logits' own scale."""
    gap = TemperedRows.of(predictions, None).typical_gap(len(predictions)) if predictions.kind == "logits" else 0
    return certain_errors(predictions, least_mask(gap))


def _fit(predictions: Predictions, job: FitContext) -> tuple[float, float | None]:
    """The temperature, and the limit on gaps if one is needed."""
    n, last_step = len(predictions), LAST_STEP if predictions.scores.dtype is np.float64 else _LAST_SINGLE_STEP

    def solve(limit: float | None) -> tuple[float, str | None]:
        rows = TemperedRows.of(predictions, limit)

        def one_pass(beta: float) -> Moments:
            job.progress.tick()
            return rows.moments(beta)

        return solve_temperature(one_pass, rows.start(n), last_step)

    temperature, note, limit = math.inf, None, None
    if predictions.kind == "logits" and job.limit is None:  # The passes check logits as they go.
        with suppress(NoOptimum):
            temperature, note = solve(None)
    if temperature > _SUSPECT:  # One masked outcome can outweigh every other row.
        limit = limit_on_gaps(*masked_outcomes(predictions), predictions.n_classes, job)
        if limit or math.isinf(temperature):
            temperature, note = solve(limit)
    job.notes += [note] if note else []
    return temperature, limit


@dataclass(frozen=True, eq=False)
class Temperature(Map):
    """softmax(z / temperature), where no logit is read as more than `limit` below its row's largest."""

    READS_MATRIX, SHIFTS_CLASSES, IS_LAYER, FITS_IN_PASSES = True, False, True, True

    temperature: float
    limit: float | None

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        return cls(*_fit(predictions, job))

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        return self.tempered(scores, kind, out)

    def tempered(self, scores: Array, kind: Kind, out: Array) -> Array:
        return softmax(as_logits(scores, kind, out.dtype), out, 1 / self.temperature, self.limit or math.inf)

    def is_valid(self, n_classes: int) -> bool:
        positive = [self.temperature, *([] if self.limit is None else [self.limit])]
        return are_numbers(*positive) and min(positive) > 0


@dataclass(frozen=True, eq=False)
class EnsembleTemperature(Temperature):
    """A `mixture` of the tempered, the original and the uniform distribution, in that order."""

    IS_LAYER = FITS_IN_PASSES = False

    mixture: Array

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        first, labels, classes = Temperature.fit(predictions, job), predictions.labels, predictions.n_classes
        parts = np.full((len(labels), 3), 1 / classes)
        parts[:, 1] = np.exp(-predictions.log_losses())

        def temper(rows: slice) -> None:
            scores = measured_scores(predictions, rows)
            tempered = first.tempered(scores, predictions.kind, np.empty(scores.shape))
            parts[rows, 0] = tempered[np.arange(len(tempered)), labels[rows]]

        each_block(temper, len(labels), classes)
        mixture, _ = mixture_weights(parts, np.full(3, 1 / 3), predictions.weights, job.progress)
        return cls(first.temperature, first.limit, mixture)

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        tempered, original, uniform = self.mixture
        others = original * as_probabilities(scores, kind, out) + uniform / scores.shape[1]
        return np.add(tempered * self.tempered(scores, kind, out), others, out=out)

    def is_valid(self, n_classes: int) -> bool:
        is_mixture = has_shape(self.mixture, 3) and self.mixture.min() >= 0 and abs(self.mixture.sum() - 1) < 1e-9
        return super().is_valid(n_classes) and bool(is_mixture)


@dataclass
class Census:
    """What a calibrator records of its rows, and what decides its limit on logits."""

    n: int = 0
    key_sum: int = 0
    class_weights: Array | float = 0.0
    certain_errors: int = 0
    largest_loss: float = 0.0
    squared_weights: float = 0.0

    @classmethod
    def of(cls, rows: Predictions, extremes: tuple[int, float]) -> "Census":
        """`extremes` are as `certain_errors` gives them."""
        squares = 0.0 if rows.weights is None else float(rows.weights @ rows.weights)
        return cls(len(rows), int(row_keys(rows).sum()), class_weights(rows), *extremes, squares)

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.n + other.n,
            (self.key_sum + other.key_sum) % 2**64,
            self.class_weights + other.class_weights,
            self.certain_errors + other.certain_errors,
            max(self.largest_loss, other.largest_loss),
            self.squared_weights + other.squared_weights,
        )

    @property
    def worth(self) -> float:
        """The effective number of rows."""
        return float(np.sum(self.class_weights)) ** 2 / self.squared_weights if self.squared_weights else self.n

    @property
    def keys(self) -> Array:
        """One key with the fingerprint of all the rows'."""
        return np.array([self.key_sum], np.uint64)


def _moments(beta: float, limit: float | None, batches: Iterable[Any]) -> Array:
    parts = (TemperedRows.of(in_two_columns(rows), limit) for rows in batches if isinstance(rows, Predictions))
    return np.array(reduce(Moments.merge, (part.moments(beta) for part in parts), Moments()))


def fit_in_passes(over_batches: OverBatches, census: Census, start: float, job: FitContext) -> Temperature:
    """`start` is a first guess, such as a sample's temperature."""
    limit = limit_on_gaps(census.certain_errors, census.largest_loss, np.size(census.class_weights), job)
    temperature, note = solve_temperature(
        lambda beta: Moments(*over_batches(partial(_moments, beta, limit)).tolist()), start
    )
    job.notes += [note] if note else []
    return Temperature(temperature, limit)
