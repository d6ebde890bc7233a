"""One model's or group's rows, as intervals and tests see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals, count_pairs
from calibrant.bins.counting import bin_numbers
from calibrant.inference.clusters import (
    LEAST_CLUSTERS,
    ClusterSums,
    Units,
    degrees_of_freedom,
    jackknifed,
    residuals_by_unit,
)
from calibrant.inference.intervals import ece_interval, row_variance
from calibrant.inference.noise import CalibratedBins
from calibrant.inference.weights import lacks_an_outcome, unseen_row_weight
from calibrant.kernels.jit import Array
from calibrant.predictions import Pairs
from calibrant.predictions.cached import cached_property


@dataclass(frozen=True, eq=False)
class Sample:
    """Its units are single rows, unless `clusters` holds their sums. Samples are dependent only through shared units.

    Its totals may have a leading axis, of classes or binnings of the same rows.

    Attributes:
        units: Each row's unit, where there are clusters and the rows are at hand.
        places: Where its units stand among the `n_places` of all the samples; None if it shares none.
    """

    pairs: Pairs
    binning: Binning
    totals: BinTotals
    clusters: ClusterSums | None = None
    units: Units | None = None
    places: Array | slice | None = None
    n_places: int = 0

    @classmethod
    def of(cls, pairs: Pairs, binning: Binning, units: Units | None, totals: BinTotals | None = None) -> "Sample":
        totals = totals or count_pairs(pairs, binning)
        if units is None:
            return cls(pairs, binning, totals)
        sums = ClusterSums.of(totals, *residuals_by_unit(pairs, units, binning, totals.edges))
        return cls(pairs, binning, totals, sums, units, units.places, units.n_places)

    @cached_property
    def n(self) -> float:
        return float(self.totals.total)

    @property
    def has_interval(self) -> Any:
        """Whether simulation supports an interval and a test on such rows; for each entry, given a leading axis."""
        is_enough = self.clusters is None or self.clusters.is_enough
        return is_enough if self.pairs.weights is None else is_enough & ~lacks_an_outcome(self.totals)

    @property
    def can_be_compared(self) -> bool:
        return bool(self.has_interval and self.totals.rows.sum() >= LEAST_CLUSTERS)

    def ece_interval(self, confidence_level: float) -> Array:
        """`[low or high, ...]`, with NaN where there is none."""
        if self.clusters is None:
            return np.where(self.has_interval, ece_interval(self.totals, confidence_level), np.nan)
        return np.where(self.has_interval, self.clusters.ece_interval(confidence_level), np.nan)

    def if_calibrated(self) -> CalibratedBins:
        return CalibratedBins.matching(self.totals, 1.0 if self.clusters is None else self.clusters.design_effect)

    @cached_property
    def degrees(self) -> float:
        if self.clusters is None:
            return max(float(self.totals.effective_rows) - 1, 1.0)
        return degrees_of_freedom(self.clusters.shares)

    @cached_property
    def unseen_share(self) -> float:
        """The part of the sample that one more independent row would be."""
        weight = unseen_row_weight(self.totals) if self.clusters is None else self.clusters.unseen_weight
        return float(weight) / self.n

    @cached_property
    def variance(self) -> Array:
        return row_variance(self.totals) if self.clusters is None else self.clusters.variance

    def influence(self, per_row: Array) -> tuple[float, Array]:
        """The mean of `per_row`, and n times each unit's pull on it."""
        mean = self.pairs.mean(per_row)
        return mean, self._pulls(per_row - mean)

    def bin_influence(self, coefficients: Array) -> Array:
        """n times each unit's pull on a combination of the bins' mean residuals."""
        if self.clusters is not None:
            return np.asarray(self.clusters.influence @ coefficients)
        terms = coefficients.take(self._bins)
        terms *= self._residuals
        terms -= coefficients @ self.totals.residual / self.n
        return self._pulls(terms)

    def _pulls(self, deviations: Array) -> Array:
        if self.pairs.weights is not None:
            deviations *= self.pairs.weights
        if self.units is None or self.clusters is None:
            return deviations
        return jackknifed(np.bincount(self.units.numbers, deviations), self.clusters.shares)

    @cached_property
    def _bins(self) -> Array:
        return bin_numbers(self.pairs, self.binning)

    @cached_property
    def _residuals(self) -> Array:
        return np.subtract(self.pairs.outcomes, self.pairs.values, dtype=np.float64)


def stacked_totals(samples: Sequence[Sample]) -> BinTotals:
    """Of samples on the same bins, with the sample as the leading axis."""
    sums = [sample.totals.sums for sample in samples]
    if len({own.shape for own in sums}) > 1:  # Only some have weights. A weight of 1 is its own square.
        sums = [np.tile(own, 8 // own.shape[-1]) for own in sums]
    return BinTotals(samples[0].totals.edges, np.array(sums))
