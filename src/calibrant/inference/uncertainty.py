"""Everything that a report says about the noise in one set of bins, for independent rows or for clusters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibrant.bins import BinTotals
from calibrant.inference.flips import FLIPS, flip_test, random_signs
from calibrant.inference.intervals import ece_interval, rms_interval
from calibrant.inference.noise import CalibratedBins
from calibrant.inference.sample import Sample
from calibrant.kernels.jit import Array
from calibrant.measures.binned import rms_error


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
        rms = np.array([rms_error(totals, debiased=True), *rms_interval(totals, confidence_level)])
    else:
        rms = np.full((3, len(samples)), math.nan)
        known = {k: sample.clusters for k, sample in enumerate(samples) if sample.clusters and is_known[k]}
        signs = random_signs(rng, max((len(sums.shares) for sums in known.values()), default=0), flips)
        for k, sums in known.items():
            rms[:, k] = sums.rms_estimate(confidence_level)
            # Flipping signs misjudges rare errors, and the bins' law misses what the bins share. Both must reject.
            p_values[k] = max(p_values[k], flip_test(sums, signs))
    low, high = ece_limits(samples, totals, confidence_level)
    floor, p_values, rms_low, rms_high = np.where(is_known, [null.noise_floor(), p_values, *rms[1:]], math.nan)
    band_low, band_high = np.where(is_known[:, None], [band_low, band_high], math.nan)
    return Uncertainty(low, high, floor, p_values, rms_low, rms_high, band_low, band_high, rms[0])


def _have_interval(samples: Sequence[Sample]) -> Array:
    return np.array([sample.has_interval for sample in samples])
