"""The parts of a report that follow from bin totals."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals, Strategy
from calibrant.bins.sweep import count_binnings
from calibrant.inference.clusters import ClusterSums
from calibrant.inference.contrasts import Sample
from calibrant.inference.intervals import ece_interval
from calibrant.inference.noise import CalibratedBins
from calibrant.inference.uncertainty import Uncertainty, of_clusters, of_independent_rows
from calibrant.kernels.jit import Array
from calibrant.measures import binned
from calibrant.report.report import Bin, Estimate, RmsError, SweepPoint

_SCHEMES: tuple[Strategy, ...] = ("uniform", "quantile")
SWEEP = [Binning(n_bins, strategy) for strategy in _SCHEMES for n_bins in (5, 10, 15, 20, 30, 50, 100)]


def uncertainty_of(sample: Sample, confidence_level: float, rng: np.random.Generator, flips: int) -> Uncertainty:
    if sample.clusters is None:
        return of_independent_rows(sample.totals, confidence_level)[0]
    return of_clusters(sample.clusters, confidence_level, rng, flips)


def binned_fields(totals: BinTotals, noises: list[Uncertainty]) -> Iterator[dict[str, Any]]:
    """The fields of `Report` that the totals decide, for each entry on their leading axis."""
    measures = {
        "effective_n": totals.effective_rows,
        "mean_confidence": totals.expected_hits.sum(axis=-1) / totals.total,
        "observed_rate": totals.hits.sum(axis=-1) / totals.total,
        "signed_gap": binned.signed_gap(totals),
        "mce": binned.mce(totals),
        "overconfidence_error": binned.overconfidence_error(totals),
    }
    rows = np.column_stack([binned.ece(totals), binned.rms_error(totals), *measures.values()]).tolist()
    tables = reliability_tables(totals, [noise.band for noise in noises])
    for (ece, plug_in, *values), bins, noise in zip(rows, tables, noises, strict=True):
        yield {
            "n": sum(b.n for b in bins),
            "ece": Estimate(ece, noise.low, noise.high, noise.noise_floor, noise.p_value),
            "rms_error": RmsError(noise.rms, noise.rms_low, noise.rms_high, plug_in),
            "bins": bins,
            **dict(zip(measures, values, strict=True)),
        }


def reliability_tables(totals: BinTotals, bands: list[Array | None]) -> Iterator[tuple[Bin, ...]]:
    """The bins that hold rows, for each entry on the leading axis."""
    shares = totals.weight / totals.total[..., None]
    columns = totals.edges[:-1], totals.edges[1:], totals.rows, shares, totals.confidence, totals.frequency
    tables = np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(len(bands), -1, len(columns))
    for table, band in zip(tables.tolist(), bands, strict=True):
        ends = [(None, None)] * len(table) if band is None else band.tolist()
        yield tuple(
            Bin(low, high, int(n), share, says, happens, band_low, band_high)
            for (low, high, n, share, says, happens), (band_low, band_high) in zip(table, ends, strict=True)
            if n
        )


def untested_estimates(totals: BinTotals, confidence_level: float) -> list[Estimate]:
    """The ECE, interval and floor of each entry on the leading axis of `totals`."""
    columns = binned.ece(totals), *ece_interval(totals, confidence_level), CalibratedBins.matching(totals).noise_floor()
    return [Estimate(ece, low, high, floor, None) for ece, low, high, floor in np.column_stack(columns).tolist()]


def untested_cluster_estimate(sums: ClusterSums, confidence_level: float) -> Estimate:
    ece = float(binned.ece(sums.totals))
    if not sums.is_enough:
        return Estimate(ece, None, None, None, None)
    floor = CalibratedBins.matching(sums.totals, sums.design_effect).noise_floor()
    return Estimate(ece, *sums.ece_interval(confidence_level), float(floor), None)


def sweep(sample: Sample, confidence_level: float) -> tuple[SweepPoint, ...]:
    if sample.units is None:
        estimates = untested_estimates(count_binnings(sample.pairs, SWEEP), confidence_level)
    else:
        all_sums = (ClusterSums.count(sample.pairs, binning, sample.units, sample.n_units) for binning in SWEEP)
        estimates = [untested_cluster_estimate(sums, confidence_level) for sums in all_sums]
    return tuple(SweepPoint(b.n_bins, b.strategy, estimate) for b, estimate in zip(SWEEP, estimates, strict=True))
