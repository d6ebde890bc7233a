"""Maps of one probability that are tables: isotonic, histogram, scaling-binning and Venn-Abers."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrant._base.types import Array, Kind, cached_property, read_only
from calibrant._kernels.bins import find_bins
from calibrant._kernels.ranks import interpolate, isotonic_with_one_more_hit, look_up, pool_adjacent_violators
from calibrant.data.predictions import Predictions, measured_scores
from calibrant.data.rows import Levels
from calibrant.recalibration.logistic import Platt
from calibrant.recalibration.maps import FitContext, Map, as_probabilities
from calibrant.stats.binning import DEFAULT_BINS, Binning

_FEW_EDGES = 64
_TILT = 1e-7  # So much of the score itself is mixed in, so that the level ends rise too.


def _levels(predictions: Predictions) -> Levels:
    """With weights in units of effective rows."""
    levels, weights = predictions.pairs.levels, predictions.weights
    if weights is None:
        return levels
    unit = np.square(weights).sum() / weights.sum()
    return Levels(levels.values, levels.zeros / unit, levels.ones / unit)


def _frequencies(zeros: Array, ones: Array) -> Array:
    """Each group's rate. One that saw a single outcome is given half a row of the other."""
    total = zeros + ones
    return np.asarray(np.where((zeros == 0) | (ones == 0), (ones + 0.5) / (total + 1), ones / total))


def _edges_below(edges: Array, values: Array) -> Array:
    """As `np.searchsorted`, which is several times slower on values in no order."""
    find_bins(read_only(values.clip(0, 1)), read_only(edges), counts := np.empty(len(values), np.int64))
    return counts


def _places(scores: Array, kind: Kind) -> Array:
    return scores if kind != "logits" else read_only(as_probabilities(scores, kind, np.empty(len(scores))))


def _is_table(places: object, values: object, more_values: int) -> bool:
    if not (isinstance(places, np.ndarray) and isinstance(values, np.ndarray) and places.ndim == values.ndim == 1):
        return False
    in_range = all(((array >= 0) & (array <= 1)).all() for array in (places, values))
    return values.size == places.size + more_values > 0 and in_range and bool((np.diff(places) >= 0).all())


def _rising_steps(levels: Levels) -> tuple[Array, Array]:
    """The level before which each step of the isotonic fit ends, and its rate."""
    ends, zeros, ones = pool_adjacent_violators(levels.zeros, levels.ones)
    rates = _frequencies(zeros, ones)
    if len(rates) > 1:  # The half rows must not break the order.
        rates[0], rates[-1] = min(rates[0], rates[1]), max(rates[-1], rates[-2])
    return ends, rates


@dataclass(frozen=True, eq=False)
class Isotonic(Map):
    """Straight lines through (`knots`, `values`), level beyond the ends."""

    READS_MATRIX, LEAST_ROWS = False, 100

    knots: Array
    values: Array

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        levels = _levels(predictions)
        ends, rates = _rising_steps(levels)
        corners = np.union1d(np.append(0, ends[:-1]), ends - 1)
        return cls(levels.values[corners], rates[np.searchsorted(ends, corners, "right")])

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        place = _places(scores, kind)
        interpolate(read_only(self.knots), read_only(self.values), place, _edges_below(self.knots, place), out)

    def is_valid(self, n_classes: int) -> bool:
        return _is_table(self.knots, self.values, 0)


class CentredIsotonic(Isotonic):
    """Lines through the centres of the isotonic steps (Oron and Flournoy 2017), which keep the rows' ranking."""

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        levels = _levels(predictions)
        (ends, rates), weights = _rising_steps(levels), levels.zeros + levels.ones
        starts = np.append(0, ends[:-1])
        centres = np.add.reduceat(levels.values * weights, starts) / np.add.reduceat(weights, starts)
        centres = centres.clip(levels.values[starts], levels.values[ends - 1])  # Rounding must not reorder them.
        knots = np.union1d(centres, [0.0, 1.0])
        return cls(knots, (1 - _TILT) * np.interp(knots, centres, rates) + _TILT * knots)


@dataclass(frozen=True, eq=False)
class Histogram(Map):
    """values[m], where m counts the `edges` below the probability."""

    READS_MATRIX, TAKES_BINS, LEAST_ROWS = False, True, 150

    edges: Array
    values: Array

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        levels = _levels(predictions)
        starts, edges = _equal_mass(predictions, job)
        return cls(edges, _frequencies(np.add.reduceat(levels.zeros, starts), np.add.reduceat(levels.ones, starts)))

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        if len(self.edges) <= _FEW_EDGES:
            look_up(read_only(self.edges), read_only(self.values), _places(scores, kind), out)
        else:
            out[:] = self.values[_edges_below(self.edges, _places(scores, kind))]

    def is_valid(self, n_classes: int) -> bool:
        return _is_table(self.edges, self.values, 1)


class ScalingBinning(Histogram):
    """A histogram whose values are the means of a Platt fit, which vary less than those of the outcomes."""

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        Platt.fit(predictions, job)(
            measured_scores(predictions), predictions.kind, scaled := np.empty(len(predictions))
        )
        _, edges = _equal_mass(predictions, job)
        bins, weights = _edges_below(edges, predictions.pairs.values), predictions.weights
        return cls(
            edges, np.bincount(bins, scaled if weights is None else scaled * weights) / np.bincount(bins, weights)
        )


def _equal_mass(predictions: Predictions, job: FitContext) -> tuple[Array, Array]:
    """The first level of each bin that holds rows, and the edges, half way between neighbouring bins' rows."""
    values = predictions.pairs.levels.values
    tops = Binning(job.n_bins or DEFAULT_BINS, "quantile").edges_for(predictions.pairs)[1:-1]
    starts = np.unique(np.searchsorted(values, tops, "right"))
    starts = starts[starts < len(values)]
    below, above = values[starts - 1], values[starts]
    return np.append(0, starts), np.minimum((below + above) / 2, np.nextafter(above, 0))


@dataclass(frozen=True, eq=False)
class VennAbers(Map):
    """high / (1 - low + high), from the isotonic fits with the new row added as a 0 (low) and as a 1 (high).

    `low` is indexed by the count of `low_edges` at or below the probability, `high` by that of `high_edges` below it.
    """

    READS_MATRIX = False

    low_edges: Array
    low: Array
    high_edges: Array
    high: Array

    @classmethod
    def fit(cls, predictions: Predictions, job: FitContext) -> Self:
        values, zeros, ones = _levels(predictions)
        high = _with_one_more_hit(zeros, ones)
        low = 1 - _with_one_more_hit(ones[::-1].copy(), zeros[::-1].copy())[::-1]
        return cls(*_steps(values, low), *_steps(values, high))

    def __call__(self, scores: Array, kind: Kind, out: Array) -> None:
        self._merged(scores, kind, out)

    @cached_property
    def _merged(self) -> Histogram:
        low_edges = np.nextafter(self.low_edges, -1)
        edges = np.union1d(low_edges, self.high_edges)
        tops = np.append(edges, np.inf)
        low, high = self.low[np.searchsorted(low_edges, tops)], self.high[np.searchsorted(self.high_edges, tops)]
        return Histogram(edges, high / (1 - low + high))

    def is_valid(self, n_classes: int) -> bool:
        are_tables = _is_table(self.low_edges, self.low, 1) and _is_table(self.high_edges, self.high, 1)
        return are_tables and bool(self.high.min() > 0)


def _with_one_more_hit(zeros: Array, ones: Array) -> Array:
    out = np.empty(len(zeros) + 1)
    corners = np.r_[0, pool_adjacent_violators(zeros, ones)[0]]
    isotonic_with_one_more_hit(np.r_[0, np.cumsum(zeros + ones)], np.r_[0, np.cumsum(ones)], corners, out)
    return out


def _steps(edges: Array, values: Array) -> tuple[Array, Array]:
    """The same step function with only the edges at which it changes."""
    changes = np.flatnonzero(np.diff(values))
    return edges[changes], values[np.r_[0, changes + 1]]
