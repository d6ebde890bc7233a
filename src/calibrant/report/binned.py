"""The parts of a report that follow from bin totals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, repeat
from typing import Any

import numpy as np

from calibrant.bins import Binning, BinTotals, Strategy
from calibrant.bins.sweep import count_binnings
from calibrant.inference.clusters import ClusterSums
from calibrant.inference.sample import Sample
from calibrant.inference.uncertainty import uncertainty_of
from calibrant.kernels.jit import Array
from calibrant.measures import binned
from calibrant.report.report import Bin, Estimate, RmsError, SweepPoint

_SCHEMES: tuple[Strategy, ...] = ("uniform", "quantile")
SWEEP = [Binning(n_bins, strategy) for strategy in _SCHEMES for n_bins in (5, 10, 15, 20, 30, 50, 100)]


def _with_nones(values: Array) -> list[Any]:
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
        "ece": map(Estimate, *_with_nones(np.array(ece))),
        "rms_error": map(
            RmsError,
            noise.rms.tolist(),
            _with_nones(noise.rms_low),
            _with_nones(noise.rms_high),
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
    bins = map(Bin, *edges, rows[filled].astype(np.int64).tolist(), *_with_nones(figures[:, rows > 0]))
    return (tuple(islice(bins, count)) for count in np.count_nonzero(rows, axis=1).tolist())


def untested_estimates(sample: Sample, confidence_level: float) -> list[Estimate]:
    """The ECE, interval and floor of each entry on the leading axis of the sample's totals, or of its only one."""
    floor = np.where(sample.has_interval, sample.if_calibrated().noise_floor(), np.nan)
    columns = np.array([binned.ece(sample.totals), *sample.ece_interval(confidence_level), floor]).reshape(4, -1)
    return list(map(Estimate, *_with_nones(columns), repeat(None)))


def sweep(sample: Sample, confidence_level: float) -> tuple[SweepPoint, ...]:
    totals = count_binnings(sample.pairs, SWEEP)
    clusters = None if sample.units is None else ClusterSums.count_binnings(sample.pairs, sample.units, SWEEP, totals)
    estimates = untested_estimates(replace(sample, totals=totals, clusters=clusters), confidence_level)
    return tuple(SweepPoint(b.n_bins, b.strategy, estimate) for b, estimate in zip(SWEEP, estimates, strict=True))
