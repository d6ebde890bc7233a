"""One model's or group's rows as intervals and tests see them, and what those say of its noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from calibrant._base.types import Array, cached_property
from calibrant.data.rows import Pairs
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import (
    FLIPS,
    LEAST_CLUSTERS,
    ClusterSums,
    Units,
    degrees_of_freedom,
    jackknifed,
    random_signs,
    residuals_by_unit,
    sign_flip_test,
)
from calibrant.stats.intervals import ece_interval, lacks_an_outcome, rms_interval, row_variance, unseen_row_weight
from calibrant.stats.null import CalibratedBins
from calibrant.stats.totals import BinTotals, bin_numbers, count_pairs


@dataclass(frozen=True, eq=False)
class Sample:
    """Bin totals, with what intervals and tests need to know of the independent units behind them.

    The units are single rows, unless `clusters` holds their sums. Samples are dependent only through shared units.
    The totals may have a leading axis, of classes or binnings of the same rows.

    Attributes:
        places: Where its units stand among the `n_places` of all the samples; None if it shares none.
        is_representative: False if the rows were chosen by their outcome.
    """

    binning: Binning
    totals: BinTotals
    clusters: ClusterSums | None = None
    places: Array | slice | None = None
    n_places: int = 0
    is_representative: bool = True

    @cached_property
    def n(self) -> float:
        return float(self.totals.total)

    @property
    def has_interval(self) -> Any:
        """Whether simulation supports an interval and a test on such rows; for each entry, given a leading axis."""
        is_enough = self.is_representative and (self.clusters is None or self.clusters.is_enough)
        return is_enough & ~lacks_an_outcome(self.totals) if self.totals.is_weighted else is_enough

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

    def bin_influence(self, coefficients: Array) -> Array:
        """n times each unit's pull on a combination of the bins' mean residuals."""
        assert self.clusters is not None  # Without its rows, a sample can share only clusters.
        return np.asarray(self.clusters.influence @ coefficients)


@dataclass(frozen=True, eq=False, kw_only=True)
class RowSample(Sample):
    """A sample whose rows are at hand. `units` has each row's unit, where there are clusters."""

    pairs: Pairs
    units: Units | None = None

    @classmethod
    def of(cls, pairs: Pairs, binning: Binning, units: Units | None, totals: BinTotals | None = None) -> Self:
        totals = totals or count_pairs(pairs, binning)
        if units is None:
            return cls(binning, totals, pairs=pairs)
        sums = ClusterSums.of(totals, *residuals_by_unit(pairs, units, binning, totals.edges))
        return cls(binning, totals, sums, units.places, units.n_places, pairs=pairs, units=units)

    def influence(self, per_row: Array) -> tuple[float, Array]:
        """The mean of `per_row`, and n times each unit's pull on it."""
        mean = self.pairs.mean(per_row)
        return mean, self._pulls(per_row - mean)

    def bin_influence(self, coefficients: Array) -> Array:
        if self.clusters is not None:
            return super().bin_influence(coefficients)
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


def sample_of(pairs: Pairs, binning: Binning, clusters: Array | None, n_clusters: int | None) -> RowSample:
    return RowSample.of(
        pairs, binning, None if clusters is None or n_clusters is None else Units.of(clusters, n_clusters)
    )


class Uncertainty(NamedTuple):
    """Each has one entry per sample, which is NaN where no method has shown its coverage."""

    low: Array
    high: Array
    noise_floor: Array
    p_value: Array
    rms_low: Array
    rms_high: Array
    band_low: Array  # [sample, bin]
    band_high: Array
    rms: Array


def ece_limits(samples: Sequence[Sample], totals: BinTotals, confidence_level: float) -> Array:
    """`[low or high, sample]`. `totals` are the samples', stacked; all or none of them have clusters."""
    if samples[0].clusters is None:
        return np.where(_have_interval(samples), ece_interval(totals, confidence_level), math.nan)
    return np.array([sample.ece_interval(confidence_level) for sample in samples]).T


def uncertainty_of(
    samples: Sequence[Sample], totals: BinTotals, confidence_level: float, rng: np.random.Generator, flips: int = FLIPS
) -> Uncertainty:
    effects = [sample.clusters.design_effect for sample in samples if sample.clusters]
    null, is_known = CalibratedBins.matching(totals, np.array(effects) if effects else 1.0), _have_interval(samples)
    band_low, band_high, p_values = null.band_and_test(confidence_level)
    if samples[0].clusters is None:
        rms = np.array([totals.rms_error(debiased=True), *rms_interval(totals, confidence_level)])
    else:
        rms = np.full((3, len(samples)), math.nan)
        known = {k: sample.clusters for k, sample in enumerate(samples) if sample.clusters and is_known[k]}
        signs = random_signs(rng, max((len(sums.shares) for sums in known.values()), default=0), flips)
        for k, sums in known.items():
            rms[:, k] = sums.rms_estimate(confidence_level)
            # Flipping signs misjudges rare errors, and the bins' law misses what the bins share. Both must reject.
            p_values[k] = max(p_values[k], sign_flip_test(sums, signs))
    low, high = ece_limits(samples, totals, confidence_level)
    floor, p_values, rms_low, rms_high = np.where(is_known, [null.noise_floor(), p_values, *rms[1:]], math.nan)
    band_low, band_high = np.where(is_known[:, None], [band_low, band_high], math.nan)
    return Uncertainty(low, high, floor, p_values, rms_low, rms_high, band_low, band_high, rms[0])


def _have_interval(samples: Sequence[Sample]) -> Array:
    return np.array([sample.has_interval for sample in samples])
