"""Vector and matrix scaling, penalised towards temperature scaling (SVS and SMS; Berta et al. 2026)."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, Kind, read_only
from calibrant._kernels.fits import softmax_errors
from calibrant._kernels.jit import blocks, map_spans
from calibrant._kernels.softmax import softmax
from calibrant.data.predictions import Predictions, measured_scores
from calibrant.recalibration.maps import FitContext, are_numbers, each_block, effective_rows, has_shape, logarithm
from calibrant.recalibration.solvers import MOST_STEPS, lbfgs
from calibrant.recalibration.temperature import Temperature

_MOST_SCORES, _MOST_PRODUCTS = 2e8, 2e9  # In one pass of a fit that was not asked for by name.
_MOST_MATRIX_CLASSES = 2_000  # The solver keeps about 30 copies of the K x K parameters: here, 1 GB.


@dataclass(frozen=True, eq=False)
class _Structured(Temperature):
    """softmax(`weight` applied to x, plus `bias`), where x = ln((1 - smoothing) tempered + smoothing / K)."""

    WEIGHT_AXES: ClassVar[int]
    SHIFTS_CLASSES, FITS_IN_PASSES = True, False

    smoothing: float
    weight: Array
    bias: Array

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        n, classes = len(predictions), predictions.n_classes
        if cls.WEIGHT_AXES == 2 and classes > _MOST_MATRIX_CLASSES:
            problem = f"{classes:,} classes are more than the {_MOST_MATRIX_CLASSES:,} that matrix scaling takes"
            raise InputError(problem, "Use vector or temperature.")
        identity = np.ones(classes) if cls.WEIGHT_AXES == 1 else np.eye(classes)
        first = Temperature.fit(predictions, job)
        rows = effective_rows(predictions.weights, n)
        start = cls(first.temperature, first.limit, 1 / (rows + 1), identity, np.zeros(classes))
        x = np.empty((n, classes), predictions.scores.dtype)

        def fill(part: slice) -> None:
            x[part] = start._x(measured_scores(predictions, part), predictions.kind, x[part])

        each_block(fill, n, classes)
        weight, bias = _Objective(x, predictions, identity, rows).minimise(job)
        return cls(start.temperature, start.limit, start.smoothing, weight, bias)

    def _x(self, scores: Array, kind: Kind, space: Array) -> Array:
        tempered = self.tempered(scores, kind, space)
        return logarithm(tempered, space.dtype, 1 - self.smoothing, self.smoothing / scores.shape[1])

    @classmethod
    def is_slow(cls, n: int, n_classes: int) -> bool:
        return n * n_classes > _MOST_SCORES or n * n_classes**cls.WEIGHT_AXES > _MOST_PRODUCTS

    def __call__(self, scores: Array, kind: Kind, out: Array) -> object:
        x = self._x(scores, kind, out)
        logits = _weighted(x, self.weight, x)
        logits += self.bias
        return softmax(logits, out)

    def is_valid(self, n_classes: int) -> bool:
        fits = has_shape(self.bias, n_classes) and has_shape(self.weight, *[n_classes] * self.WEIGHT_AXES)
        return super().is_valid(n_classes) and fits and are_numbers(self.smoothing) and 1e-100 < self.smoothing < 1


class Vector(_Structured):
    """`weight` is (K,): softmax(weight * x + bias)."""

    WEIGHT_AXES, ROWS_PER_CLASS = 1, 2


class Matrix(_Structured):
    """`weight` is (K, K), a row for each output: softmax(x @ weight.T + bias)."""

    WEIGHT_AXES, ROWS_PER_CLASS = 2, 10
    IS_THREADED = True  # By BLAS.


def _weighted(x: Array, weight: Array, space: Array | None = None) -> Array:
    return np.asarray(np.multiply(x, weight, out=space) if weight.ndim == 1 else x @ weight.T)


class _Objective:
    """The mean NLL plus the ridge penalties, in the precision of `x`.

    Parameters are one row per class: its changes of weight, then its bias.
    """

    def __init__(self, x: Array, predictions: Predictions, identity: Array, rows: float) -> None:
        self.x, self.labels, self.identity = x, read_only(predictions.labels), identity
        weights, classes = predictions.weights, x.shape[1]
        self.shares = np.ones(len(x)) if weights is None else weights / weights.mean()
        on_weight = np.where(identity == 1, classes, classes * (classes - 1))
        self.penalty = np.column_stack([on_weight, np.full(classes, classes)]) / rows

    def _split(self, theta: Array) -> tuple[Array, Array]:
        return self.identity + theta[:, :-1].reshape(self.identity.shape), theta[:, -1].copy()

    def _backward(self, per_logit: Array, x: Array) -> Array:
        """Sum a value per logit, times what each parameter multiplies."""
        on_weight = np.einsum("ik,ik->k", per_logit, x) if self.identity.ndim == 1 else per_logit.T @ x
        return np.column_stack([on_weight, np.einsum("ik->k", per_logit)]).astype(np.float64)

    def _mean(self, work: Callable[[slice], Array]) -> Array:
        n, classes = self.x.shape
        is_vector = self.identity.ndim == 1  # For a matrix, BLAS has the threads, and wants larger blocks.
        cells = 1 << 17 if is_vector else max(1 << 17, 2048 * classes)
        spans = map_spans(lambda a, b: sum(map(work, blocks(a, b, classes, cells))), n, 2 * classes * is_vector)
        return np.asarray(np.divide(sum(spans), n))

    def _value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        weight, bias = (part.astype(self.x.dtype) for part in self._split(theta))

        def of(rows: slice) -> Array:
            errors = _weighted(self.x[rows], weight)
            loss = softmax_errors(errors, bias, self.labels[rows], self.shares[rows])
            return np.append(self._backward(errors, self.x[rows]), loss)

        means = self._mean(of)
        return means[-1] + np.sum(self.penalty * theta**2), means[:-1].reshape(theta.shape) + 2 * self.penalty * theta

    def _preconditioner(self) -> tuple[Array, Array]:
        """The centre of each weight's input and each parameter's scale, which make the curvature about 1."""

        def of(rows: slice) -> Array:
            x = self.x[rows]
            curve = np.exp(x)
            curve *= 1 - curve
            curve *= self.shares[rows, None].astype(x.dtype)
            return np.array([self._backward(curve, x), self._backward(curve, x * x)])

        with_bias, diagonal = self._mean(of)
        diagonal += 2 * self.penalty
        centres = with_bias[:, :-1] / diagonal[:, -1:]
        diagonal[:, :-1] -= centres * with_bias[:, :-1]
        return centres, 1 / np.sqrt(np.maximum(diagonal, 2 * self.penalty))

    def minimise(self, job: FitContext) -> tuple[Array, Array]:
        centres, scales = self._preconditioner()
        passes = itertools.count(1)

        def unscaled(point: Array) -> Array:
            theta = point * scales
            theta[:, -1] -= np.sum(theta[:, :-1] * centres, axis=1)
            return np.asarray(theta)

        def objective(point: Array) -> tuple[float, Array]:
            value, gradient = self._value_and_gradient(unscaled(point))
            job.progress.tick(f"pass {next(passes)}", f"penalised NLL {value:.6f}")
            gradient[:, :-1] -= gradient[:, -1:] * centres
            return value, gradient * scales

        # In float32, stop well inside the sample's own noise, since rounding soon hides any further gain.
        tolerance = min(2e-7, 1e-3 / len(self.x)) if self.x.dtype == np.float32 else 1e-11
        point, converged = lbfgs(objective, np.zeros(scales.shape), tolerance)
        if not converged:
            job.notes.append(f"The fit had not converged after {MOST_STEPS:,} steps.")
        return self._split(unscaled(point))
