"""Size of the unbinned tests, and coverage of the risk-model intervals and of the diagrams' bands.

Fails where a cell is beyond Monte Carlo error of its target.
"""

import math
import sys
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import root
from scipy.special import expit, logit, ndtri

from calibrant import Predictions
from calibrant.evaluation.unbinned import unbinned_part
from calibrant.stats.ranked import residual_walk
from calibrant.stats.residual_tests import PooledRows, residual_tests
from calibrant.stats.risk import observed_over_expected, slope_and_intercepts
from simulations.populations import LAWS, WEIGHTINGS, Population, _support
from simulations.runner import print_table, run_cells, seeded

REPLICATES = 1_000
TESTS = "kuiper", "ks", "spiegelhalter", "cox", "hosmer_lemeshow"
ESTIMATES = "Slope", "Intercept with slope", "Intercept in the large", "O/E"
CLUSTER_SIZES = "equal", "lognormal", "one large"
_CLUSTERED_ROWS = 1_000
_CORRELATION = 0.3


def allowance(replicates):
    """3.5 standard errors of a 5% rate: one cell in 4,000 would pass it by chance."""
    return 3.5 * math.sqrt(0.05 * 0.95 / replicates)


def clustered_sample(population, sizes, n_clusters, rng):
    """Values and outcomes each share a latent effect within a cluster; both keep their marginal law."""
    shares = {
        "equal": np.ones(n_clusters),
        "lognormal": rng.lognormal(0, 1, n_clusters),
        "one large": np.append(np.ones(n_clusters - 1), (n_clusters - 1) / 3),
    }[sizes]
    clusters = np.repeat(np.arange(n_clusters), np.ceil(_CLUSTERED_ROWS * shares / shares.sum()).astype(int))
    shared, own = rng.normal(size=(2, n_clusters))[:, clusters], rng.normal(size=(2, len(clusters)))
    for_value, for_outcome = math.sqrt(_CORRELATION) * shared + math.sqrt(1 - _CORRELATION) * own
    support = _support(population.law)
    picks = np.searchsorted(_normal_edges(len(support)), for_value)
    weights = rng.lognormal(0, 1, len(picks)) if population.weighting == "lognormal" else None
    return for_outcome < ndtri(population._rates()[picks]), support[picks], weights, clusters


@cache
def _normal_edges(size):
    return ndtri(np.arange(1, size) / size)


def samples(population, design, replicates, *run):
    """`design` is a number of independent rows, or (cluster sizes, number of clusters)."""
    rng = seeded(population, design, *run)
    for _ in range(replicates):
        if isinstance(design, int):
            (outcome, value, weight), clusters = population.sample(design, rng), None
        else:
            outcome, value, weight, clusters = clustered_sample(population, *design, rng)
        pairs = Predictions(outcome, value, sample_weight=weight).pairs
        yield pairs, PooledRows.of(pairs, clusters)


def alarms(population, design, replicates):
    """How often each test rejects at 5%."""
    results = (
        residual_tests(sample, residual_walk(pairs.levels)) for pairs, sample in samples(population, design, replicates)
    )
    return np.mean(np.array([[getattr(r, name).p_value for name in TESTS] for r in results], float) <= 0.05, axis=0)


def true_values(population):
    """The population's own best fits, whether or not its curve is a line in the log-odds."""
    value, rate = _support(population.law)[::4], population._rates()[::4]
    inside = value < 1
    weight, x = population._mean_weight(value), logit(np.where(inside, value, 0.5))
    design = np.array([weight, weight * x]) * inside / len(x)
    intercept, slope = root(lambda b: design @ (rate - expit(b[0] + b[1] * x)), [0, 1]).x
    (shift,) = root(lambda b: design[0] @ (rate - expit(b[0] + x)), [0]).x
    return slope, intercept, shift, weight @ rate / (weight @ value)


def coverage(population, design, replicates, *run):
    """For each estimate, how often an interval is given, and how often one is given and misses."""
    truth, ends = true_values(population), np.full((replicates, len(ESTIMATES), 2), np.nan)
    for row, (pairs, sample) in zip(ends, samples(population, design, replicates, *run), strict=True):
        estimates = *slope_and_intercepts(pairs, sample, 0.95), observed_over_expected(sample, 0.95)
        row[:] = np.array([(None, None) if e is None else (e.low, e.high) for e in estimates], float)
    return np.isfinite(ends[..., 0]).mean(axis=0), ((ends[..., 0] > truth) | (ends[..., 1] < truth)).mean(axis=0)


def settled_coverage(population, design, replicates):
    """The least of many cells is mostly bad luck. One that is a standard error short is rerun, and that run stands."""
    given, missed = coverage(population, design, replicates)
    is_short = given.min() >= 0.5 and (missed / given).max() > 0.05 + allowance(replicates) / 3.5
    return coverage(population, design, 5 * replicates, "fresh") if is_short else (given, missed)


def band_coverage(population, n, replicates):
    """The share of a calibrated model's rows at which each curve lies in its band, and SmoothECE over its floor."""
    rows = []
    for pairs, _ in samples(population, n, replicates):
        part = unbinned_part(pairs, is_risk_model=False, clusters=None, confidence_level=0.95)
        curve, smooth, fit, steps = part.smooth_curve(), part.smooth_band(), part.isotonic_curve(), part.isotonic_band()
        in_smooth = (smooth.low - 1e-9 <= curve.happens) & (curve.happens <= smooth.high + 1e-9)
        height = fit.frequency[np.searchsorted(fit.high, pairs.values)]
        low, high = (np.interp(pairs.values, steps.at, side) for side in (steps.low, steps.high))
        mcb = fit.decomposition(pairs.mean((pairs.outcomes - pairs.values) ** 2)).mcb
        inside = np.average(in_smooth, weights=curve.density), np.mean((low - 1e-9 <= height) & (height <= high + 1e-9))
        rows.append([*inside, part.smooth_ece, mcb, smooth.noise_floor, steps.noise_floor])
    means = np.mean(rows, axis=0)
    return *means[:2], *(means[2:4] / means[4:])


def _independent(laws, curves, weighting, sizes):
    populations = (Population(law, curve, weighting) for law, curve in product(laws, curves))
    return [(population, n) for population, n in product(populations, sizes) if population.shows_its_weights(n)]


def _clustered(curve, n_clusters):
    populations = [
        Population(law, curve, w) for law, w in (("uniform", "none"), ("beta", "none"), ("beta", "lognormal"))
    ]
    return list(product(populations, product(CLUSTER_SIZES, [n_clusters])))


def _extremes(rates, worst):
    return [
        f"{100 * np.median(column):.1f}, {100 * worst(column):.1f}" if column.any() else "no test" for column in rates.T
    ]


def _faults(cells, rates, limit):
    failing = [(cell, rate) for cell, rate in zip(cells, rates, strict=True) if rate.max() > limit]
    for cell, rate in failing:
        print("beyond the limit:", *cell, rate.round(3), file=sys.stderr)
    return len(failing)


def sizes_table(replicates):
    grids = {f"Weights: {w}": _independent(LAWS, ["calibrated"], w, (200, 2_000)) for w in WEIGHTINGS}
    grids |= {f"{h} clusters": _clustered("calibrated", h) for h in (20, 100)}
    rows, faults = [], 0
    for name, cells in grids.items():
        rates = np.array(run_cells(alarms, [(*cell, replicates) for cell in cells]))
        faults += _faults(cells, rates, 0.05 + allowance(replicates))
        rows.append([name, len(cells), *_extremes(rates, max)])
    print_table(["Size %: median, most", "Cells", "Kuiper", "KS", "Spiegelhalter", "Cox", "Hosmer-Lemeshow"], rows)
    return faults


def coverage_table(replicates):
    """Coverage is among the samples that get an interval, in cells where most do."""
    laws, curves = ("uniform", "beta", "rare"), ("calibrated", "over")
    grids = {f"Weights: {w}": _independent(laws, curves, w, (200, 2_000)) for w in WEIGHTINGS}
    grids |= {f"{h} clusters": _clustered("s-shaped", h) for h in (20, 100)}
    rows, faults = [], 0
    for name, cells in grids.items():
        given, missed = np.array(run_cells(settled_coverage, [(*cell, replicates) for cell in cells])).swapaxes(0, 1)
        usual = given.min(axis=1) >= 0.5
        missed[usual] /= given[usual]
        faults += _faults(cells, missed, 0.05 + allowance(replicates))
        rows.append([name, usual.sum(), *_extremes(1 - missed[usual], min)])
    print_table(["Coverage %: median, least", "Cells", *ESTIMATES], rows)
    return faults


def bands_table(replicates):
    cells = [
        (Population(law, "calibrated", weighting), n)
        for law, weighting, n in (
            ("uniform", "none", 200),
            ("beta", "none", 20_000),
            ("uniform", "lognormal", 2_000),
            ("beta", "ones thinned", 2_000),
        )
    ]
    results = run_cells(band_coverage, [(*cell, replicates) for cell in cells])
    rows = [
        [
            f"{p.law}, n = {n:,}, weights: {p.weighting}",
            *(f"{100 * x:.1f}" for x in r[:2]),
            *(f"{x:.2f}" for x in r[2:]),
        ]
        for (p, n), r in zip(cells, results, strict=True)
    ]
    print_table(["Calibrated rows", "In smooth band %", "In isotonic band %", "SmoothECE / floor", "MCB / floor"], rows)
    return _faults(cells, 1 - np.array(results)[:, :2], 0.08)


def main(replicates=REPLICATES):
    return int(sizes_table(replicates) + coverage_table(replicates) + bands_table(max(replicates // 25, 1)) > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
