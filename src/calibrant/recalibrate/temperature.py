"""Temperature scaling: the exact optimum of the NLL, in a few passes over the logits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from calibrant.kernels.jit import Array, read_only
from calibrant.kernels.lanes import LANES
from calibrant.kernels.pool import blocks, map_spans
from calibrant.kernels.softmax import FEW_CLASSES, softmax
from calibrant.kernels.tempering import tempered_columns, tempered_rows
from calibrant.predictions import Kind, Predictions
from calibrant.predictions.arrays import Scores
from calibrant.recalibrate.forms import as_logits, taken
from calibrant.recalibrate.maps import Job, Map, are_numbers, certain_errors, limit_on_gaps

_LEAST_SAMPLE, _SAMPLE_STRIDE = 500, 8
# Halley's method triples the digits, so a last step this small leaves an error near the scores' own rounding.
_LAST_STEP, _LAST_SINGLE_STEP = 1e-4, 1e-2
_LAST_SAMPLE_STEP = 0.1
_LARGEST_STRIDE = 16.0
_MOST_PASSES = 400
_FLAT = 1e-4  # The mean gap that is left to logits with no information.

_SEPARABLE = (
    "Every row is right, so the NLL falls without end as the temperature nears 0. "
    "The temperature allows for about one error in as many rows again."
)
_NO_BETTER = (
    "The scores are no better than chance, so the best temperature is infinite. "
    "This one makes the probabilities all but equal. Check the order of the classes."
)
_CONSTANT = "No row prefers one class to another, so the temperature changes nothing."


class Moments(NamedTuple):
    """What one pass at an inverse temperature beta gives: weighted sums over rows, so batches add.

    A gap is a row's largest logit minus another. `mean`, `variance` and `skew` (the third central moment)
    are those of beta times the gaps, under softmax(beta z). At beta = 0, `mean` is that of the finite gaps
    themselves, and `nearest` is the smallest gap above 0.
    """

    weight: float = 0.0
    squared_weight: float = 0.0
    label_gap: float = 0.0
    mean: float = 0.0
    variance: float = 0.0
    skew: float = 0.0
    nearest: float = 0.0

    def merge(self, other: "Moments") -> "Moments":
        return Moments(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class NoOptimum(ArithmeticError):
    """A score is NaN, or an outcome has probability 0 at every temperature."""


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
    label_gap, mean, nearest = (float(weights @ column) for column in columns)
    return Moments(float(weights.sum()), float(weights @ weights), label_gap, mean, nearest=nearest)


def _gaps(logits: Array, limit: float) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.minimum(np.subtract(logits.max(axis=1, keepdims=True), logits, dtype=np.float64), limit))


def _nearest(gaps: Array) -> Array:
    nearest = gaps.min(axis=1, where=gaps > 0, initial=math.inf)
    return np.where(np.isfinite(nearest), nearest, 0.0)


def solve_temperature(
    one_pass: Callable[[float], Moments], start: float = 1.0, last_step: float = _LAST_STEP
) -> tuple[float, str | None]:
    """The temperature of least NLL, and a note where there is none. `one_pass(beta)` sums over all the rows.

    The NLL is convex in beta = 1/T, and least where the expected gap equals the labels' mean gap. This is
    Halley's method on the logarithm of their ratio, inside a bracket.
    """
    beta, low, high = 1 / start, 0.0, math.inf
    at = one_pass(beta)
    if not math.isfinite(at.label_gap + at.mean):
        raise NoOptimum
    target, note = at.label_gap, None
    if target == 0:
        flat = one_pass(0.0)
        if flat.mean == 0:
            return 1.0, _CONSTANT
        target, note = min(flat.mean, flat.nearest) / (flat.weight**2 / flat.squared_weight + 1), _SEPARABLE
    for _ in range(_MOST_PASSES):
        low, high = (beta, high) if at.mean > beta * target else (low, beta)
        step = _halley_step(at, beta * target)
        if abs(step) < last_step:
            return 1 / (beta * (1 + step)), note
        beta *= min(max(1 + step, 1 / _LARGEST_STRIDE), _LARGEST_STRIDE)
        if low == 0 and beta * start < 0.01:  # Still falling: there may be no optimum above 0.
            flat = one_pass(0.0)
            if target >= flat.mean * (1 - 1e-9):
                return max(flat.mean, target) / flat.weight / _FLAT, _NO_BETTER
            low = 1e-9 * flat.weight / flat.mean
        if not low < beta < high:
            beta = math.sqrt(low) * math.sqrt(high)
        if high < low * (1 + 1e-12):
            break
        at = one_pass(beta)
    return 1 / beta, note


def _halley_step(at: Moments, target: float) -> float:
    """As a share of beta. Where the moments have underflowed, as far as possible downwards."""
    if at.mean <= 0 or at.variance <= 0 or target <= 0:
        return math.inf if at.mean > target else -math.inf
    excess, slope = math.log(at.mean) - math.log(target), at.variance / at.mean
    bend = excess * (at.skew / at.variance / slope - 1) / 2
    return excess / slope / (1 - bend if abs(bend) < 0.5 else 1)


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
        return TemperedRows(taken(self.scores, rows), self.kind, labels, weights, self.limit)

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
        nearest = _nearest(_gaps(as_logits(self.every(n // 32 + 1).scores.block(), self.kind), self.limit))
        nearest = np.sort(nearest[nearest > 0])
        return float(nearest[nearest.size // 2]) / 2 if nearest.size else 1.0


def fit_temperature(predictions: Predictions, job: Job) -> tuple[float, float | None]:
    """The temperature, and the limit on gaps if one is needed."""

    def solve(limit: float | None) -> float:
        rows = TemperedRows.of(predictions, limit)

        def one_pass(beta: float) -> Moments:
            job.progress.tick()
            return rows.moments(beta)

        last_step = _LAST_STEP if predictions.scores.dtype is np.float64 else _LAST_SINGLE_STEP
        temperature, note = solve_temperature(one_pass, rows.start(len(predictions)), last_step)
        job.notes += [note] if note else []
        return temperature

    if predictions.kind == "logits":  # The passes check logits as they go.
        try:
            return solve(None), None
        except NoOptimum:
            pass
    limit = limit_on_gaps(*certain_errors(predictions), predictions.n_classes, job)
    return solve(limit), limit


@dataclass(frozen=True, eq=False)
class Temperature(Map):
    """softmax(z / temperature), where no logit is read as more than `limit` below its row's largest."""

    READS_MATRIX = True

    temperature: float
    limit: float | None

    @classmethod
    def fit(cls, predictions: Predictions, job: Job) -> Self:
        return cls(*fit_temperature(predictions, job))

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        return self.tempered(scores, kind, out)

    def tempered(self, scores: Array, kind: Kind, out: Array) -> Array:
        return softmax(as_logits(scores, kind, out.dtype), out, 1 / self.temperature, self.limit or math.inf)

    def is_valid(self, n_classes: int) -> bool:
        positive = [self.temperature, *([] if self.limit is None else [self.limit])]
        return are_numbers(*positive) and min(positive) > 0
