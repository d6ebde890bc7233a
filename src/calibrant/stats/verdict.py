"""Tests of calibration that see inside the bins, and one p-value from several tests.

They run on cells of nearby values, which rows in memory and running totals supply alike.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.bins import EDGES
from calibrant.data.rows import Levels, Pairs
from calibrant.stats.binning import Binning
from calibrant.stats.clusters import Units, residuals_between
from calibrant.stats.intervals import null_variance
from calibrant.stats.null import LEAST_P_VALUE
from calibrant.stats.residual_tests import chi_square_tail, log_odds_design
from calibrant.stats.risk import calibration_line, sigmoid
from calibrant.stats.totals import BinTotals, count_groups, ratio

_NEAREST = 1e-7  # To 0 or 1, so that every value has log-odds.
_TAILS = np.array([[1e-2], [1e-3], [1e-4]])
# Overlapping halves, quarters, eighths and sixteenths, as shares of the summed variance; and first, all of it.
_STARTS, _ENDS = np.array([(j / (2 * k), (j + 2) / (2 * k)) for k in (1, 2, 4, 8, 16) for j in range(2 * k - 1)]).T
_SHARES = {"likelihood_ratio": 0.4, "scan": 0.4, "ece": 0.2}

# Every 16th edge of the running totals' grid, whose cells are closed on the side towards one half.
_CUTS = np.array([e if e <= 0.5 else np.nextafter(e, 0) for e in EDGES[::16].tolist() if min(e, 1 - e) > _NEAREST])


class Cells(NamedTuple):
    """Totals on narrow cells that all hold rows, and for clustered rows the residuals as `[unit, cell]`."""

    totals: BinTotals
    by_unit: Array | None = None

    @classmethod
    def of(cls, pairs: Pairs, units: Units | None = None) -> "Cells":
        sizes = np.diff(np.searchsorted(pairs.ranked.values, _CUTS, side="right"), prepend=0, append=len(pairs))
        filled = np.flatnonzero(sizes)
        runs = np.repeat(np.arange(len(filled), dtype=np.int32), sizes[filled])
        totals = _totals(count_groups(pairs.ranked, Binning(1), runs, len(filled)).sums[:, 0], filled)
        if units is None:
            return cls(totals)
        return cls(totals, residuals_between(np.asarray(pairs.values, float), totals.edges[1:-1], pairs, units)[0])

    @classmethod
    def merging(cls, finer: BinTotals, middles: Array) -> "Cells":
        """From the filled cells of the running totals' grid."""
        filled, firsts = np.unique(np.searchsorted(_CUTS, middles), return_index=True)
        return cls(_totals(np.add.reduceat(finer.sums, firsts), filled))

    def dispersion(self, directions: Array) -> Array:
        """For each sum `directions[k] @ residuals`, the weight that counts as one independent row.

        One heavy row or cluster must not count as many, so the weight of the surprises that were seen is a floor.
        """
        totals, squares = self.totals, np.square(directions, dtype=float)
        seen = squares @ totals.squared_residual
        unit = np.maximum(
            ratio(squares @ null_variance(totals), squares @ totals.bernoulli_variance),
            ratio(seen, squares @ totals.squared_error),
        )
        if self.by_unit is not None:
            unit *= np.maximum(ratio(np.square(self.by_unit @ directions.T).sum(axis=0), seen), 1)
        return np.asarray(unit)


def _totals(sums: Array, cells: Array) -> BinTotals:
    return BinTotals(np.concatenate([[0], _CUTS[cells[:-1]], [1]]), sums)


class Window(NamedTuple):
    """A range of values, with its rows' mean value and the frequency of their outcome."""

    low: float
    high: float
    n: int
    confidence: float
    frequency: float


class CurveTests(NamedTuple):
    """The p-values of the likelihood-ratio and scan tests, and what they found.

    Attributes:
        slope: The calibration slope, where it explains more of the error than a shift of the mean does.
        window: The range that is surest to be off.
    """

    likelihood_ratio: float
    scan: float
    slope: float | None
    window: Window


def curve_tests(cells: Cells) -> CurveTests:
    totals = cells.totals
    weight, ones, values = totals.weight, totals.hits, totals.confidence.clip(_NEAREST, 1 - _NEAREST)
    zeros, log_odds = totals.by_outcome()[1][:, 0], log_odds_design(values)[1]
    line = calibration_line(Levels(values, zeros, ones))
    # With no finite line, the outcomes are separated, and lines come as close to the frequencies as one likes.
    fitted = totals.frequency if line is None else sigmoid(line[0] + line[1] * log_odds)
    change = log_odds_design(fitted.clip(_NEAREST, 1 - _NEAREST))[1] - log_odds
    gain = _deviance(zeros, ones, values).sum() - _deviance(zeros, ones, fitted.clip(1e-15, 1 - 1e-15)).sum()

    windows = _windows(values, weight)
    size, misses, hits, expected, rows = np.array([weight, zeros, ones, weight * values, totals.rows]) @ windows.T
    deviances = np.append(gain, _deviance(misses, hits, expected / size))
    of_line, *of_windows = ratio(deviances, cells.dispersion(np.vstack([change, windows]))).tolist()
    k = int(np.argmax(of_windows))
    ends = totals.confidence[windows[k]][[0, -1]].tolist()
    said = float(totals.expected_hits @ windows[k] / size[k])
    return CurveTests(
        max(chi_square_tail(of_line, min(len(values), 2)), LEAST_P_VALUE),
        max(simes([math.erfc(math.sqrt(max(x, 0) / 2)) for x in of_windows]), LEAST_P_VALUE),
        float(line[1]) if line is not None and of_line > 2 * of_windows[0] else None,
        Window(ends[0], ends[1], int(rows[k]), said, float(hits[k] / size[k])),
    )


def _deviance(zeros: Array, ones: Array, chance: Array) -> Array:
    """Twice the log-likelihood that the observed frequency gains over this chance of a 1."""
    seen, expected = np.array([zeros, ones]), (zeros + ones) * np.array([1 - chance, chance])
    return np.asarray(2 * (seen * np.log(np.where(seen > 0, seen / expected, 1))).sum(axis=0))


def _windows(values: Array, weight: Array) -> Array:
    """`[window, cell]`: whether each distinct window holds the cell. The first holds them all."""
    variance, n = weight * values * (1 - values), len(values)
    # Rounded, so that a cell on a window's edge falls the same way whatever the order of the sums.
    place = ((np.cumsum(variance) - variance / 2) / variance.sum()).round(12).clip(max=1 - 1e-12)
    near_zero, near_one = (values < _TAILS * (1 - 1e-6)).sum(axis=1), (1 - values < _TAILS * (1 - 1e-6)).sum(axis=1)
    starts = np.concatenate([np.searchsorted(place, _STARTS), [0, 0, 0], n - near_one])
    ends = np.concatenate([np.searchsorted(place, _ENDS), near_zero, [n, n, n]])
    starts, beyond = np.divmod(np.unique((starts * n + n - ends)[starts < ends]), n)
    return np.asarray((np.arange(n) >= starts[:, None]) & (np.arange(n) < n - beyond[:, None]))


def own_p_value(p_values: dict[str, float]) -> float:
    """Of the tests on what is binned. They overlap, so a weighted harmonic mean keeps their level."""
    shares = {name: share for name, share in _SHARES.items() if name in p_values}
    return min(sum(shares.values()) / sum(share / p_values[name] for name, share in shares.items()), 1.0)


def joint_p_value(p_values: dict[str, float]) -> float:
    """Of all the tests. Those on what is binned have half of the error rate, and any others share the rest."""
    others = [p for name, p in p_values.items() if name not in _SHARES]
    return simes([own_p_value(p_values), *others], [len(others) or 1] + [1] * len(others))


def simes(p_values: Sequence[float], shares: Sequence[float] | None = None) -> float:
    """Simes's test that all of several hypotheses hold, each with its share of the error rate."""
    order = np.argsort(p_values)
    reached = np.cumsum(np.ones(len(order)) if shares is None else np.take(shares, order))
    return float(np.min(np.take(p_values, order) * (reached[-1] / reached)))
