"""What a perfectly calibrated model with the same confidences would show: floor, band and test.

Under calibration each bin's count of its rarer outcome is Poisson-binomial, and bins are independent.
A binomial of the same mean and variance stands in for it, so the cost does not grow with the rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from calibrant._base.errors import InputError
from calibrant._base.types import Array, Seed
from calibrant._base.wording import quoted
from calibrant._kernels.jit import map_spans
from calibrant._kernels.null import deviation_tails
from calibrant.stats.intervals import row_weight
from calibrant.stats.totals import BinTotals, ratio

LEAST_P_VALUE = 1e-12
_GRID = 768
_ROUNDING = 1e-9
_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        remedy = "Give a whole number from 0, or a NumPy Generator."
        raise InputError(f"{quoted(rng)} is not a seed", remedy, argument="rng") from None


def simulated_p_value(observed: float, simulated: Array) -> float:
    """Never 0, and counting ties: the statistic is discrete."""
    return (1 + int(np.count_nonzero(simulated >= observed * (1 - _ROUNDING) - 1e-15))) / (1 + len(simulated))


@dataclass(frozen=True, eq=False)
class CalibratedBins:
    """Each bin's residual under calibration: step * (Binomial(trials, rate) - trials * rate)."""

    totals: BinTotals
    trials: Array
    rate: Array
    step: Array

    @classmethod
    def matching(cls, totals: BinTotals, design_effect: Array | float = 1.0) -> "CalibratedBins":
        # With weights or clusters, a bin counts as so many independent rows of one equal weight.
        rows = np.maximum(np.rint(ratio(totals.weight, row_weight(totals) * design_effect)), 1)
        unit = totals.weight / rows
        mean = ratio(np.minimum(totals.expected_hits, totals.expected_misses), unit).clip(min=0)
        squares = mean - ratio(totals.bernoulli_variance, unit)
        needed = np.ceil(ratio(mean**2, squares) * (1 - 1e-12) - _ROUNDING)
        trials = np.where(needed >= 1, np.minimum(needed, rows), rows)
        return cls(
            totals,
            trials,
            np.minimum(mean / trials, 1 - 1e-12),
            np.where(totals.expected_hits <= totals.expected_misses, unit, -unit),
        )

    def only(self, k: int) -> "CalibratedBins":
        """One entry of the leading axis, which is kept."""
        at = slice(k, k + 1)
        totals = BinTotals(self.totals.edges, self.totals.sums[at])
        return CalibratedBins(totals, self.trials[at], self.rate[at], self.step[at])

    def noise_floor(self) -> Array:
        """The mean ECE, exactly, by de Moivre's formula for a binomial's mean absolute deviation."""
        varies = self.rate > 0
        trials, rate = self.trials[varies], self.rate[varies]
        above = np.minimum(np.floor(trials * rate) + 1, trials)
        ways = _log_gamma(trials + 1) - _log_gamma(above) - _log_gamma(trials - above + 1)
        deviation = np.zeros(self.rate.shape)
        with np.errstate(divide="ignore"):
            deviation[varies] = 2 * np.exp(ways + above * np.log(rate) + (trials - above + 1) * np.log1p(-rate))
        return ratio((deviation * np.abs(self.step)).sum(axis=-1), self.totals.total)

    def band_and_test(self, confidence_level: float) -> tuple[Array, Array, Array]:
        """Where each bin's frequency would fall (bin by bin, not jointly), and the chance of so large an ECE.

        The law of the ECE is worked out on a grid, not simulated, so small p-values are resolved and need no seed.
        """
        totals, n_bins = self.totals, self.rate.shape[-1]
        size = max(_GRID, 8 * n_bins)
        observed, blur = np.abs(totals.residual), self._blur()
        per_cell = ratio(np.full(blur.shape, size), observed.sum(axis=-1) + 4 * blur)
        # The observed gaps are rounded as the possible ones are, so that a tie stays a tie.
        cells = np.rint(observed * per_cell[..., None] * (1 - _ROUNDING)).sum(axis=-1)
        mean = self.trials * self.rate
        reach = np.where(mean > 0, 8 * np.sqrt(mean * (1 - self.rate)) + 16, 0)
        first = np.floor(mean - reach).clip(min=0)
        counts = np.minimum(np.ceil(mean + reach), self.trials) - first + 1
        steps = np.abs(self.step) * per_cell[..., None]
        laws = np.stack([self.trials, self.rate, steps, first, counts], axis=-1).reshape(-1, n_bins, 5)
        limits = np.stack([cells, blur * per_cell], axis=-1).reshape(-1, 2)
        ends, p_values = np.empty((len(laws), n_bins, 2)), np.empty(len(laws))

        def span(start: int, stop: int) -> None:
            room = np.empty(int(counts.max())), np.zeros((3, size + n_bins + 1))
            at, tail = slice(start, stop), (1 - confidence_level) / 2
            deviation_tails(laws[at], limits[at], tail, *room, ends[at], p_values[at])

        map_spans(span, len(laws), n_bins * size)
        offsets = np.sort(ends.reshape(*mean.shape, 2) * ratio(self.step, totals.weight)[..., None])
        band = (totals.confidence[..., None] + offsets).clip(0, 1)
        p_values = np.where(observed.sum(axis=-1) > 1e-13 * totals.total, p_values.reshape(blur.shape), 1.0)
        return band[..., 0], band[..., 1], p_values.clip(LEAST_P_VALUE, 1)

    def _blur(self) -> Array:
        """Unequal weights do not add up to whole steps. This much noise fills the space between them."""
        totals, mean = self.totals, self.trials * self.rate
        unevenness = ratio(totals.squared_weight * totals.rows, totals.weight**2) - 1
        blurs = np.abs(self.step) * np.sqrt(np.where(unevenness > _ROUNDING, unevenness * mean, 0)).clip(max=0.3)
        noisiest = np.argmax(mean * self.step**2, axis=-1, keepdims=True)
        return np.take_along_axis(blurs, noisiest, axis=-1)[..., 0]
