"""The parts of a report that follow from bin totals."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals, Strategy
from calibrant.bins.sweep import count_binnings
from calibrant.inference.clusters import ClusterSums
from calibrant.inference.sample import Sample, stacked_totals
from calibrant.inference.uncertainty import calibrated_bins, ece_limits, uncertainty_of
from calibrant.kernels.jit import Array
from calibrant.measures import binned
from calibrant.report.report import Bin, Estimate, RmsError, SweepPoint

_SCHEMES: tuple[Strategy, ...] = ("uniform", "quantile")
SWEEP = [Binning(n_bins, strategy) for strategy in _SCHEMES for n_bins in (5, 10, 15, 20, 30, 50, 100)]


def with_nones(values: Array) -> list[Any]:
    """As a list, with None for NaN."""
    is_unknown = np.isnan(values)
    return list((np.where(is_unknown, None, values) if is_unknown.any() else values).tolist())  # type: ignore[call-overload]


def binned_fields(
    samples: Sequence[Sample], totals: BinTotals, confidence_level: float, rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """For each sample, the fields of `Report` that its totals decide. `totals` are the samples', stacked."""
    noise = uncertainty_of(samples, totals, confidence_level, rng)
    ece = binned.ece(totals), noise.low, noise.high, noise.noise_floor, noise.p_value
    columns = {
        "n": totals.rows.sum(axis=-1).astype(np.int64).tolist(),
        "effective_n": totals.effective_rows.tolist(),
        "mean_confidence": (totals.expected_hits.sum(axis=-1) / totals.total).tolist(),
        "observed_rate": (totals.hits.sum(axis=-1) / totals.total).tolist(),
        "signed_gap": binned.signed_gap(totals).tolist(),
        "ece": map(Estimate, *with_nones(np.array(ece))),
        "rms_error": map(
            RmsError,
            noise.rms.tolist(),
            with_nones(noise.rms_low),
            with_nones(noise.rms_high),
            binned.rms_error(totals).tolist(),
        ),
        "mce": binned.mce(totals).tolist(),
        "overconfidence_error": binned.overconfidence_error(totals).tolist(),
        "bins": reliability_tables(totals, noise.band_low, noise.band_high),
    }
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def reliability_tables(totals: BinTotals, band_low: Array, band_high: Array) -> Iterator[tuple[Bin, ...]]:
    """The bins that hold rows, for each entry on the leading axis."""
    rows = totals.rows
    filled = np.nonzero(rows)
    edges = (ends[filled[1]].tolist() for ends in (totals.edges[:-1], totals.edges[1:]))
    figures = np.array(
        [totals.weight / totals.total[:, None], totals.confidence, totals.frequency, band_low, band_high]
    )
    bins = map(Bin, *edges, rows[filled].astype(np.int64).tolist(), *with_nones(figures[:, rows > 0]))
    return (tuple(islice(bins, count)) for count in np.count_nonzero(rows, axis=1).tolist())


def untested_estimates(samples: Sequence[Sample], totals: BinTotals, confidence_level: float) -> list[Estimate]:
    """Each sample's ECE, interval and floor. `totals` are the samples', stacked."""
    low, high = ece_limits(samples, totals, confidence_level)
    floor = np.where(np.isnan(high), np.nan, calibrated_bins(samples, totals).noise_floor())
    columns = with_nones(np.array([binned.ece(totals), low, high, floor]))
    return list(map(Estimate, *columns, [None] * len(samples)))


def sweep(sample: Sample, confidence_level: float) -> tuple[SweepPoint, ...]:
    pairs, padded = sample.pairs, count_binnings(sample.pairs, SWEEP)
    if sample.units is None:
        estimates = untested_estimates([sample] * len(SWEEP), padded, confidence_level)
    else:
        totals = [BinTotals(padded.edges[k, : b.n_bins + 1], padded.sums[k, : b.n_bins]) for k, b in enumerate(SWEEP)]
        parts = zip(SWEEP, totals, ClusterSums.count(pairs, sample.units, SWEEP, totals), strict=True)
        estimates = [untested_estimate(Sample(pairs, *part), confidence_level) for part in parts]
    return tuple(SweepPoint(b.n_bins, b.strategy, estimate) for b, estimate in zip(SWEEP, estimates, strict=True))


def untested_estimate(sample: Sample, confidence_level: float) -> Estimate:
    return untested_estimates([sample], stacked_totals([sample]), confidence_level)[0]
