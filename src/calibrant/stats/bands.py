"""Consistency bands: the curves and measures of a calibrated model with the same values, by drawing outcomes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from calibrant._base.types import Array
from calibrant.data.rows import Levels
from calibrant.stats.ranked import isotonic_fit, kernel_weights, smooth_ece
from calibrant.stats.totals import ratio

_DRAWS = 399
_DRAWS_FOR_FLOOR = 99
_POINTS = np.linspace(0, 1, 201)
_NARROWEST = 0.01  # A printed figure resolves no more.
_FAINTEST = 1e-3  # Of the greatest density. Below it there are no rows to speak of.


@dataclass(frozen=True, eq=False)
class SmoothCurve:
    """Kernel means of the value (`says`) and the outcome (`happens`) about each of the points `at`.

    Their gap, integrated against `density`, is the SmoothECE at `bandwidth`. Means are NaN far from any row.
    """

    bandwidth: float
    at: Array
    density: Array
    says: Array
    happens: Array
    kernel: Callable[[Array], Array] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Band:
    """Where a calibrated model's curve would lie at each of `at`, point by point, and its mean error."""

    at: Array
    low: Array
    high: Array
    noise_floor: float


def _kernel(values: Array, bandwidth: float, place: Callable[[Array], Array]) -> Array:
    return kernel_weights(_POINTS, place(values), bandwidth)


def smooth_curve(
    points: Levels,
    bandwidth: float,
    place: Callable[[Array], Array] = np.asarray,
    value_at: Callable[[Array], Array] = np.asarray,
) -> SmoothCurve:
    """To smooth along another scale, `place` maps values onto 0 to 1, and `value_at` maps them back."""
    bandwidth, weight = max(bandwidth, _NARROWEST), points.zeros + points.ones
    weights_of = partial(_kernel, bandwidth=bandwidth, place=place)
    kernel = weights_of(points.values)
    mass = kernel @ weight
    shown = np.where(mass > _FAINTEST * mass.max(), mass, np.nan)
    says, happens = kernel @ (weight * points.values) / shown, kernel @ points.ones / shown
    return SmoothCurve(bandwidth, value_at(_POINTS), mass / weight.sum(), says, happens, weights_of)


def smooth_band(points: Levels, unit: Array, curve: SmoothCurve, confidence_level: float) -> Band:
    draws = list(_calibrated_draws(points, unit))
    values, weight = draws[0].values, draws[0].zeros + draws[0].ones
    kernel = curve.kernel(values)
    gaps = ratio(np.array([draw.ones - weight * values for draw in draws]) @ kernel.T, kernel @ weight)
    low, high = (curve.says + _middle(gaps, confidence_level)).clip(0, 1)
    return Band(curve.says, low, high, float(np.mean([smooth_ece(draw) for draw in draws[:_DRAWS_FOR_FLOOR]])))


def isotonic_band(points: Levels, unit: Array, confidence_level: float) -> Band:
    """The floor is the mean MCB."""
    curves, errors = [], []
    for values, zeros, ones in _calibrated_draws(points, unit):
        fit = isotonic_fit(Levels(values, zeros, ones))
        curves.append(fit.frequency[np.searchsorted(fit.high, values)])
        errors.append(fit.decomposition((zeros @ values**2 + ones @ (1 - values) ** 2) / (zeros + ones).sum()).mcb)
    low, high = _middle(np.array(curves), confidence_level)
    return Band(values, low, high, float(np.mean(errors)))


def _middle(draws: Array, confidence_level: float) -> Array:
    tail = (1 - confidence_level) / 2
    return np.asarray(np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull"))


def _calibrated_draws(points: Levels, unit: Array) -> Iterator[Levels]:
    """The points as whole rows of weight `unit`. The seed is fixed, so a figure is always the same."""
    rows = np.cumsum((points.zeros + points.ones) / unit)
    rows = np.diff(np.floor(rows / rows[-1] * max(round(rows[-1]), 1) + 0.5), prepend=0)
    values, trials, unit = points.values[rows > 0], rows[rows > 0].astype(np.int64), unit[rows > 0]
    for hits in np.random.default_rng(0).binomial(trials, values, (_DRAWS, len(values))):
        yield Levels(values, (trials - hits) * unit, hits * unit)
