"""Optimisers: L-BFGS, the likeliest weights of a mixture, and Halley's method for a temperature.

SciPy's L-BFGS takes longer to import than most fits take, and its own BLAS threads fight NumPy's between steps.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from calibrant._base.progress import Progress
from calibrant._base.types import Array, read_only
from calibrant._kernels.jit import map_spans
from calibrant._kernels.softmax import mixture_pass
from calibrant.recalibration.maps import ENDLESS, effective_rows

_MEMORY = 12
MOST_STEPS = 2_000

_TOLERANCE = 1e-6  # Of the log-likelihood of all the rows: about a thousandth of a standard error.

LAST_STEP = 1e-4  # Halley's method triples the digits, so a step this small leaves an error near 1e-12.
_LARGEST_STRIDE = 16.0
_MOST_PASSES = 400
_FLAT = 1e-4  # The mean gap that is left to logits with no information.

_SEPARABLE = (
    "Every row is right, so the NLL falls without end as the temperature nears 0. "
    "The fit stops at one that allows for about one error in as many rows again, or sooner."
)
_NO_BETTER = (
    "The scores are no better than chance, so the best temperature is infinite. "
    "This one makes the probabilities all but equal. Check the order of the classes."
)
_CONSTANT = "No row prefers one class to another, so the temperature changes nothing."


def lbfgs(objective: Callable[[Array], tuple[float, Array]], start: Array, tolerance: float) -> tuple[Array, bool]:
    """The least point, and whether it was reached: the next step promises less than `tolerance`."""
    point, (value, gradient) = start, objective(start)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)
    for _ in range(MOST_STEPS):
        step, amounts = -gradient, []
        for moved, turned, curvature in reversed(history):
            amounts.append(np.vdot(moved, step) / curvature)
            step -= amounts[-1] * turned
        if history:
            step *= history[-1][2] / np.vdot(history[-1][1], history[-1][1])
        for (moved, turned, curvature), amount in zip(history, reversed(amounts), strict=True):
            step += (amount - np.vdot(turned, step) / curvature) * moved
        while True:
            promised = -float(np.vdot(gradient, step))
            if not promised > tolerance:
                return point, True
            new_value, new_gradient = objective(point + step)
            if new_value <= value - 1e-4 * promised:
                break
            step *= min(max(promised / (2 * (new_value - value + promised)), 0.05), 0.5)  # A parabola's least point.
        if (curvature := np.vdot(step, turned := new_gradient - gradient)) > 0:
            history.append((step, turned, curvature))
        point, value, gradient = point + step, new_value, new_gradient
    return point, False


def mixture_weights(parts: Array, start: Array, row_weights: Array | None, progress: Progress) -> tuple[Array, bool]:
    """The weights w of greatest mean ln(parts @ (w / start)), and whether they were reached.

    They also minimise sum(w) less that mean, with no constraint. Written as squares they stay positive, and the
    curvature is at most 1. EM takes the same first step, but crawls where parts are alike or weights near 0.
    """
    parts, total = read_only(parts), len(parts) if row_weights is None else row_weights.sum()

    def span(ratios: Array, first: int, stop: int) -> Array:
        sums, weights = np.zeros(len(start) + 1), None if row_weights is None else read_only(row_weights[first:stop])
        sums[-1] = mixture_pass(parts[first:stop], ratios, weights, sums[:-1])
        return sums

    def objective(roots: Array) -> tuple[float, Array]:
        progress.tick()
        weights = roots * roots / 4
        means = np.divide(sum(map_spans(partial(span, weights / start), *parts.shape)), total)
        return weights.sum() - means[-1], roots / 2 * (1 - means[:-1] / start)

    roots, converged = lbfgs(objective, 2 * np.sqrt(start), _TOLERANCE / effective_rows(row_weights, len(parts)))
    return roots * roots / (roots @ roots), converged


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


def solve_temperature(
    one_pass: Callable[[float], Moments], start: float = 1.0, last_step: float = LAST_STEP
) -> tuple[float, str | None]:
    """The temperature of least NLL, and a note where there is none. `one_pass(beta)` sums over all the rows.

    The NLL is convex in beta = 1/T, and least where the expected gap equals the labels' mean gap. This is
    Halley's method on the logarithm of their ratio, inside a bracket.
    """
    beta, low, high = 1 / start, 0.0, math.inf
    at = one_pass(beta)
    if not at.label_gap + at.mean <= ENDLESS * at.weight:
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
