"""The part of a report that needs no bins, with the figures that risk models are judged by."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from calibrant._base.errors import InputError, option
from calibrant._base.types import Array, cached_property
from calibrant._base.wording import quoted
from calibrant._kernels.jit import map_spans
from calibrant.data.arrays import to_numbers
from calibrant.data.rows import Levels, Pairs
from calibrant.data.scores import rounded
from calibrant.stats import ranked
from calibrant.stats.bands import Band, SmoothCurve, isotonic_band, smooth_band, smooth_curve
from calibrant.stats.flexible import CalibrationCurve, calibration_curve, loess_distance
from calibrant.stats.influence import compacted
from calibrant.stats.performance import BoundedReferral, bounded_referrals
from calibrant.stats.ranked import CurveDistance, coarsened, curve_distance, smooth_ece
from calibrant.stats.residual_tests import PooledRows, Tests, residual_tests
from calibrant.stats.risk import Coefficient, Confusion, confusion, observed_over_expected, slope_and_intercepts

REFERRAL_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)
_CURVE_STEPS = np.arange(100) / 100


@dataclass(frozen=True)
class RiskModel:
    """One class's probability, judged as a risk. A figure that has no finite value is None.

    Attributes:
        events: How many rows have the outcome, whatever their weights.
        slope: Of the logistic fit of the outcome on the log-odds. Under 1, risks are too extreme.
        intercept_with_slope: The intercept of that same fit.
        intercept_in_the_large: The intercept with the slope held at 1. Under 0, risks are too high.
        certain_rows: Rows at exactly 0 or 1, which have no log-odds and no part in the three above.
        observed_over_expected: Events over the sum of the risks.
        ici, ici_loess: Distances from a smooth calibration curve, by lowess and by R's loess.
        referral: What follows from acting at each threshold.
    """

    events: int
    slope: Coefficient | None
    intercept_with_slope: Coefficient | None
    intercept_in_the_large: Coefficient | None
    certain_rows: int
    observed_over_expected: Coefficient | None
    ici: CurveDistance
    ici_loess: CurveDistance
    average_precision: float | None
    referral: tuple[BoundedReferral, ...]
    _confusion: Confusion = field(repr=False, compare=False)
    _pooled: PooledRows = field(repr=False, compare=False)
    _confidence_level: float = field(repr=False)

    def calibration_curve(self) -> CalibrationCurve | None:
        """The smooth curve and its confidence band, as arrays. None where no slope fits."""
        return calibration_curve(self._pooled, self._confidence_level)

    def decision_curve(self) -> Confusion:
        """`thresholds`, `net_benefit` and `net_benefit_of_all`, as arrays."""
        return self._confusion


@dataclass(frozen=True)
class Unbinned:
    """Measures and tests that need no bins. docs/unbinned.md defines them.

    Attributes:
        kernel_error: MMCE, on a Laplace kernel of width `kernel_bandwidth`.
        squared_kernel_error: The unbiased estimate of its square, SKCE. It needs two independent rows.
        n_clusters: None where rows are independent.
        risk: Only in the positive-class view.
    """

    smooth_ece: float
    kernel_error: float
    squared_kernel_error: float | None
    kernel_bandwidth: float
    tests: Tests
    n_clusters: int | None
    risk: RiskModel | None
    _confidence_level: float = field(repr=False)
    _isotonic: ranked.IsotonicFit = field(repr=False, compare=False)
    _points: Levels = field(repr=False, compare=False)
    _unit: Array = field(repr=False, compare=False)
    _pooled: PooledRows = field(repr=False, compare=False)

    def smooth_curve(self) -> SmoothCurve:
        return self._smooth

    @cached_property
    def _smooth(self) -> SmoothCurve:
        return smooth_curve(self._points, self.smooth_ece)

    def isotonic_curve(self) -> ranked.IsotonicFit:
        return self._isotonic

    def histogram(self) -> Array:
        """The weight of the rows in 25 equal steps from 0 to 1."""
        return np.histogram(self._points.values, 25, (0, 1), weights=self._points.zeros + self._points.ones)[0]

    def smooth_band(self) -> Band | None:
        """With SmoothECE's noise floor. Simulated when called; None for clustered rows."""
        if self.n_clusters is not None:
            return None
        return smooth_band(self._points, self._unit, self.smooth_curve(), self._confidence_level)

    def isotonic_band(self) -> Band | None:
        """With MCB's noise floor. Simulated when called; None for clustered rows."""
        if self.n_clusters is not None:
            return None
        return isotonic_band(self._points, self._unit, self._confidence_level)


def unbinned_part(
    pairs: Pairs,
    *,
    is_risk_model: bool,
    clusters: Array | None,
    confidence_level: float,
    referral_thresholds: Any = None,
    pooled: PooledRows | None = None,
) -> Unbinned:
    """`clusters` numbers each row's cluster from 0. `referral_thresholds` replace the usual ones.

    `pooled` is given where `pairs` only stand in for the rows.
    """
    thresholds = checked_thresholds(referral_thresholds, is_risk_model)
    levels = pairs.levels
    passes: list[Any] = [lambda _: pooled or PooledRows.of(pairs, clusters), ranked.residual_walk, ranked.isotonic_fit]
    pooled, walk, isotonic, smooth_error, points = _side_by_side([*passes, smooth_ece, coarsened], levels)
    kept = pooled
    if pooled.clusters is not None:
        cuts = rounded(thresholds, pairs.precision).astype(np.float64)
        kept = replace(pooled, clusters=compacted(pooled.clusters, points, cuts))
    return Unbinned(
        smooth_ece=smooth_error,
        kernel_error=walk.kernel_error(pooled.deciles),
        squared_kernel_error=_defined(walk.squared_kernel_error(pooled.deciles)) if pooled.n_clusters is None else None,
        kernel_bandwidth=ranked.KERNEL_BANDWIDTH,
        tests=residual_tests(pooled, walk),
        n_clusters=pooled.n_clusters,
        risk=_risk_model(pairs, pooled, kept, points, thresholds, confidence_level) if is_risk_model else None,
        _confidence_level=confidence_level,
        _isotonic=isotonic,
        _points=points,
        _unit=pooled.unit_at(points.values),
        _pooled=kept,
    )


def _side_by_side(passes: Sequence[Callable[[Levels], Any]], levels: Levels) -> list[Any]:
    """Most passes must read the levels in order, so threads share out the passes and not the rows."""
    spans = map_spans(
        lambda start, stop: [each(levels) for each in passes[start:stop]], len(passes), len(levels.values)
    )
    return [result for span in spans for result in span]


def _risk_model(
    pairs: Pairs, pooled: PooledRows, kept: PooledRows, coarse: Levels, thresholds: Array, confidence_level: float
) -> RiskModel:
    """`kept` is `pooled`, made small enough to keep."""
    levels, points, in_order = pairs.levels, pooled.points, pairs.ranked.values
    slope, intercept, in_the_large = slope_and_intercepts(pairs, pooled, confidence_level)
    # The curve ends where no row would be referred, so that rare risks are not squeezed into its first step.
    curve = _CURVE_STEPS * min(math.ceil(levels.values[-1] * 101 + 1e-9) / 100, 1)
    counts = confusion(levels, np.union1d(curve, thresholds), pairs.precision)
    zero, one = np.array([0, 1], in_order.dtype)
    return RiskModel(
        events=int(pooled.deciles.by_outcome()[0][:, 1].sum()),
        slope=slope,
        intercept_with_slope=intercept,
        intercept_in_the_large=in_the_large,
        certain_rows=len(pairs) - int(np.searchsorted(in_order, one) - np.searchsorted(in_order, zero, side="right")),
        observed_over_expected=observed_over_expected(pooled, confidence_level),
        ici=curve_distance(points),
        ici_loess=loess_distance(coarse, int(pooled.deciles.rows.sum())),
        average_precision=_defined(ranked.average_precision(pairs.ranking)),
        referral=bounded_referrals(
            kept, counts.table(thresholds), rounded(thresholds, pairs.precision), confidence_level
        ),
        _confusion=counts,
        _pooled=kept,
        _confidence_level=confidence_level,
    )


def checked_thresholds(given: Any, is_risk_model: bool) -> Array:
    if given is None:
        return np.array(REFERRAL_THRESHOLDS)
    argument = "referral_thresholds"
    if not is_risk_model:
        problem = "they apply to the probability of one class"
        remedy = f"Give one probability per row, or name the positive one of two classes with {option('pos_label')}."
        raise InputError(problem, remedy, argument=argument)
    thresholds = np.unique(to_numbers(given, argument)).astype(np.float64)
    if not thresholds.size or (outside := thresholds[~((thresholds > 0) & (thresholds < 1))]).size:
        problem = f"{quoted(outside[0])} is not between 0 and 1" if thresholds.size else "there are none"
        raise InputError(problem, "Give risks such as 0.075 for 7.5%.", argument=argument)
    return thresholds


def _defined(value: float) -> float | None:
    """NaN would make a result unequal to its own copy."""
    return None if math.isnan(value) else value
